defaults:
  - cross_entropy
  - _self_

dl2:
  _target_: certtrain.objectives.Counterexample
  logic:
    _target_: certtrain.logic.DL2
    scale: 1.0
  attack: ${attack}
  search: margin  # or loss
  weight: 1.0
