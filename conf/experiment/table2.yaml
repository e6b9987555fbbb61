# @package _global_
# FP-ZOO, table 2: schedules for the exploration ratio.
n_images: 1000
attack:
  epsilon: 0.5
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: cifar10,cifar100
      model: vgg16,resnet20
      attack.schedule: constant,linear,exponential,cosine
