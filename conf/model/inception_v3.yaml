defaults:
  - timm
  - _self_

label: inception_v3
name: inception_v3.tv_in1k
