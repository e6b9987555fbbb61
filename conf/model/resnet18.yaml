defaults:
  - timm
  - _self_

label: resnet18
name: resnet18.a1_in1k
