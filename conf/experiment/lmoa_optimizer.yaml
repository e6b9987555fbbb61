# @package _global_
# LMOA's ablation of the optimiser.
defaults:
  - override /attack: lmoa

n_images: 7
save_examples: true
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: imagenet
      model: resnet101,inception_v3
      attack.optimizer: psl,nsga2,spea2
