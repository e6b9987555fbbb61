# @package _global_
defaults:
  - override /dataset: cifar10
  - override /model: resnet20

n_images: 1000
