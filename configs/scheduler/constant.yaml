_target_: certtrain.objectives.schedules.constant
epochs: null
