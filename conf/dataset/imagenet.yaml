# @package _global_
defaults:
  - override /model: resnet50

dataset:
  _target_: fpzoo_bench.data.datasets.ImageNet
  name: imagenet
  path: null # null: <data_dir>/imagenet
  split: val
  std: [0.229, 0.224, 0.225]
