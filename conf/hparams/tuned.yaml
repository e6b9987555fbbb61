# @package _global_
# Applies preset/tuned/<attack>.yaml, where there is one.
hparams: tuned
