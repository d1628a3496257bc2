_target_: certtrain.objectives.schedules.cosine
epochs: null  # by default, trainer.max_epochs
final: 0.0  # share of the initial rate
