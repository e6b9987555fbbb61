# @package _global_
# LMOA, table 3: beside the block-wise attack.
n_images: 30
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: imagenet
      model: resnet101,inception_v3
      attack: moead,lmoa
