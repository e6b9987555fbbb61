# @package _global_
# Applies preset/original/<attack>.yaml: the values of the attack's own authors.
hparams: original
