_target_: certtrain.objectives.schedules.stepped
epochs: null  # by default, trainer.max_epochs
at: [0.7, 0.9]  # shares of those epochs
factor: 0.2
