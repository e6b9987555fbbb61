_target_: fpzoo_bench.data.datasets.Cifar
name: cifar100
split: test
std: [0.2673, 0.2564, 0.2761]
