# @package _global_
# LMOA, table 2: beside other attacks, each at the paper's budget.
n_images: 2000
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: imagenet
      model: resnet101,inception_v3
      +row: boundary,zoo_original,fgsm,finefool,elaa,lmoa
