# @package _global_
defaults:
  - override /attack: fpzoo

attack:
  n: 32
