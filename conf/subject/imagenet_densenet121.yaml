# @package _global_
defaults:
  - override /dataset: imagenet
  - override /model: densenet121

n_images: 100
