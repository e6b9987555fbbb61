# @package _global_
# FP-ZOO, table 1: the exploration ratio.
n_images: 1000
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: cifar10,cifar100
      model: vgg16,resnet20
      attack.epsilon: 0.1,0.25,0.5
