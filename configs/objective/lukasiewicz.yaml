defaults:
  - cross_entropy
  - _self_

lukasiewicz:
  _target_: certtrain.objectives.Counterexample
  logic:
    _target_: certtrain.logic.Lukasiewicz
    scale: 1.0
    implication: material  # or residuum
  attack: ${attack}
  search: margin  # or loss
  weight: 1.0
