# @package _global_
# Each attack's own file holds its published values.
hparams: paper
