_target_: fpzoo_bench.data.datasets.Cifar
name: cifar10
split: test
std: [0.2023, 0.1994, 0.2010]
