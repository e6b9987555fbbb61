defaults:
  - timm
  - _self_

label: vit
name: vit_base_patch16_224.augreg2_in21k_ft_in1k
