# @package _global_
# One Slurm job for each run. A job that is pre-empted or out of time is requeued, and resumes.
defaults:
  - override /hydra/launcher: submitit_slurm

progress: false
hydra:
  mode: MULTIRUN
  launcher:
    name: fpzoo_bench
    timeout_min: 240
    max_num_timeout: 50
    cpus_per_task: 4
    gpus_per_node: 1
    mem_gb: 16
