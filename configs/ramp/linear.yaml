# eps grows at every step, from `start` to its full value.
start: 0
epochs: null  # by default, half of trainer.max_epochs
delay: 0  # epochs spent at `start`
