# @package _global_
defaults:
  - override /attack: fpzoo

attack:
  kappa: 0.1
