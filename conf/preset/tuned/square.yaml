# The best of scripts/tune_baselines.py. Large images under L-infinity keep the authors' values.
preset: tuned
p_init:
  l2: 0.3
horizon: {small: null, large: {l2: 10000, linf: null}}
