defaults:
  - timm
  - _self_

label: robust_resnet50
name: resnet50.tv_in1k
file: Salman2020Do_R50.pt
origin: the model zoo at github.com/RobustBench/robustbench (ImageNet, Linf)
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
