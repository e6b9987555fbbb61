# @package _global_
defaults:
  - override /dataset: imagenet
  - override /model: inception_v3

n_images: 100
