defaults:
  - timm
  - _self_

label: densenet121
name: densenet121.tv_in1k
