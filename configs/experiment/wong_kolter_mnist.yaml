# @package _global_
# The recipe of Wong and Kolter (2018). Set data.validation=0 to train on every image, as they did.
defaults:
  - override /data: mnist
  - override /model: conv_small
  - override /objective: wong_kolter
  - override /optimizer: adam
  - override /scheduler: constant

eps: 0.1
clip: null
batch_size: 50
optimizer:
  lr: 0.001
ramp:
  start: 0.05
  epochs: null  # half of max_epochs: 50
trainer:
  max_epochs: 100
