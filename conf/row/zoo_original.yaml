# @package _global_
defaults:
  - override /attack: zoo
  - override /hparams: original

max_queries: 264170
