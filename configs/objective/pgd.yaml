# For classification: the cross-entropy at the attack's worst point.
pgd:
  _target_: certtrain.objectives.Counterexample
  logic: smooth
  attack: ${attack}
  search: margin
  weight: 1.0
