# @package _global_
defaults:
  - override /attack: zoo

attack:
  coordinates: 256
