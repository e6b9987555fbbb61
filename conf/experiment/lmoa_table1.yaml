# @package _global_
# LMOA, table 1: classes and confidences before and after.
defaults:
  - override /attack: lmoa

n_images: 7
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: imagenet
      model: resnet101,inception_v3
