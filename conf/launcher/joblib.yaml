# @package _global_
# Jobs side by side on this machine. They take the GPUs in turn, and share the CPU's threads.
defaults:
  - override /hydra/launcher: joblib

progress: false
hydra:
  mode: MULTIRUN
  launcher:
    n_jobs: 2
    batch_size: 1
