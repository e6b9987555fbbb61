# @package _global_
# FP-ZOO, table 7: black-box attacks on ImageNet.
n_images: 100
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: imagenet
      model: resnet50,inception_v3,densenet121
      attack: fpzoo,zoo,simba
      targeted: false,true
