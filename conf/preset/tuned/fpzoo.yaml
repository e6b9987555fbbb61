# The best of scripts/tune_baselines.py on CIFAR-10. It aims at few queries within a radius.
preset: tuned
epsilon: 1
n: 4
L: 2
c: 100
lr: {l2: 0.04, linf: 0.07}
h: {small: 1.0e-3, large: 1.0e-2}
units: pixel
