_target_: fpzoo_bench.models.options.CifarModel
label: vgg16
architecture: vgg16
weights: ${dataset.name} # cifar10, cifar100 or demo
checkpoint: null
num_classes: null
class_names: null # a list, or a file with one name a line
input_size: null
mean: null
std: null
