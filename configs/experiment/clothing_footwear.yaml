# @package _global_
# Fashion-MNIST, with clothing and footwear provably kept apart at eps 0.1.
defaults:
  - override /data: fashion_mnist
  - override /model: conv_small
  - override /property: clothing_footwear
  - override /objective: certified_logic

eps: 0.1
batch_size: 100
objective:
  certified_logic:
    logic: smooth
    method: ibp
    weight: 1.5
optimizer:
  lr: 0.002
ramp:
  epochs: 3
trainer:
  max_epochs: 40
  check_val_every_n_epoch: 5
