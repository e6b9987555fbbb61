_target_: fpzoo_bench.models.options.CifarModel
label: resnet20
architecture: resnet20
weights: ${dataset.name} # cifar10, cifar100 or demo
checkpoint: null
num_classes: null
class_names: null # a list, or a file with one name a line
input_size: null
mean: null
std: null
