# The best of scripts/tune_baselines.py on CIFAR-10. Large images keep the authors' values.
preset: tuned
units: pixel
step_size: {small: {l2: 0.05, linf: 0.07}, large: 0.2}
