_target_: fpzoo_bench.models.options.SqueezeNet
label: squeezenet
checkpoint: null
num_classes: null
class_names: null # a list, or a file with one name a line
input_size: null
mean: null
std: null
