cross_entropy:
  _target_: certtrain.objectives.CrossEntropy
  weight: 1.0
