defaults:
  - timm
  - _self_

label: resnet50
name: resnet50.tv_in1k
