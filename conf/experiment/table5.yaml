# @package _global_
# FP-ZOO, table 5: untargeted black-box attacks on CIFAR.
n_images: 1000
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: cifar10,cifar100
      model: vgg16,resnet20
      +row: fpzoo,fpzoo_32,zoo,zoo_256,simba
