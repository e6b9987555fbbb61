defaults:
  - timm
  - _self_

label: resnet101
name: resnet101.tv_in1k
