# @package _global_
defaults:
  - override /attack: boundary

max_queries: 125000
