# @package _global_
# FP-ZOO, table 6: targeted black-box attacks on CIFAR.
n_images: 1000
targeted: true
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: cifar10,cifar100
      model: vgg16,resnet20
      attack: fpzoo,zoo,simba
