# The first 20 CIFAR-10 test images, with a ResNet-20 that ships in the package.
_target_: fpzoo_bench.data.datasets.Demo
name: demo
std: [0.2023, 0.1994, 0.2010]
