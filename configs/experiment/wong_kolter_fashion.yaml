# @package _global_
# The recipe of Wong and Kolter (2018), which is the same as for MNIST.
defaults:
  - wong_kolter_mnist
  - override /data: fashion_mnist
