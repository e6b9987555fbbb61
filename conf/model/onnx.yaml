_target_: fpzoo_bench.models.options.OnnxModel
label: onnx
path: ???
outputs: auto # logits or probabilities
num_classes: null
input_size: null
mean: null
std: null
