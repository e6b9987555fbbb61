defaults:
  - timm
  - _self_

label: robust_vit
name: vit_base_patch16_224
file: Mo2022When_ViT-B.pt
origin: the model zoo at github.com/RobustBench/robustbench (ImageNet, Linf)
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
input_size: 224
