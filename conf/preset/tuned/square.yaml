# The best of scripts/tune_baselines.py on CIFAR-10. Large images keep the authors' values.
preset: tuned
p_init:
  l2: {small: 0.3, large: 0.1}
