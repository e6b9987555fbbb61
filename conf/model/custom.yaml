_target_: fpzoo_bench.models.options.CustomModel
label: ${.factory}
factory: ??? # package.module.function
outputs: auto # logits or probabilities
checkpoint: null
num_classes: null
input_size: null
mean: null
std: null
