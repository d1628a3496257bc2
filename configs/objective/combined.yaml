# Cross-entropy, the dual bound, DL2 and a fuzzy term; the last two share one attack.
defaults:
  - wong_kolter
  - dl2
  - product
  - _self_
