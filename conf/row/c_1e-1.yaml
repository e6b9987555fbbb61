# @package _global_
defaults:
  - override /attack: fpzoo

attack:
  c: 0.1
