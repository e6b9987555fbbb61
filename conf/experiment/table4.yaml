# @package _global_
# FP-ZOO, table 4: margin, penalty weight and learning rate.
n_images: 1000
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: cifar10
      model: vgg16
      +row: fpzoo,kappa_1e-1,kappa_2e-1,c_1e-1,c_5e-1,lr_1e-2,lr_1e-3
