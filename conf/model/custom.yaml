_target_: fpzoo_bench.models.options.CustomModel
label: ${.factory}
factory: ??? # package.module.function
outputs: auto # logits or probabilities
checkpoint: null
num_classes: null
class_names: null # a list, or a file with one name a line
input_size: null
mean: null
std: null
