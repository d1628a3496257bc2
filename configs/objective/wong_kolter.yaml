# For classification: the cross-entropy of the dual bounds on the margins.
wong_kolter:
  _target_: certtrain.objectives.Certified
  logic: smooth
  method: dual
  memory_budget: null  # megabytes
  weight: 1.0
