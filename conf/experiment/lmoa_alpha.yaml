# @package _global_
# LMOA's ablation of the start's scale.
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
      attack.alpha: 0.2,0.6,1
