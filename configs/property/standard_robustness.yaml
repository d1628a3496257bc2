# Every output stays within delta of its value at the data point.
formula: |
  all(abs(p[j] - p0[j] if probabilities else y[j] - y0[j]) <= delta for j in range(len(y)))
delta: 0.1
probabilities: true  # false compares the logits
