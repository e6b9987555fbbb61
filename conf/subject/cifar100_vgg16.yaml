# @package _global_
defaults:
  - override /dataset: cifar100
  - override /model: vgg16

n_images: 1000
