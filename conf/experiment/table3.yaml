# @package _global_
# FP-ZOO, table 3: patches an iteration.
n_images: 1000
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: cifar10,cifar100
      model: vgg16,resnet20
      attack.n: 16,32
