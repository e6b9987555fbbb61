_target_: fpzoo_bench.models.options.SqueezeNet
label: squeezenet
checkpoint: null
num_classes: null
input_size: null
mean: null
std: null
