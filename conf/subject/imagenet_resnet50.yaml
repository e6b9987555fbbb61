# @package _global_
defaults:
  - override /dataset: imagenet
  - override /model: resnet50

n_images: 100
