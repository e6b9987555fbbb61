# @package _global_
defaults:
  - override /attack: fpzoo
