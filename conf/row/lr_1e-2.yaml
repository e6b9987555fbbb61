# @package _global_
defaults:
  - override /attack: fpzoo

attack:
  lr: 0.01
