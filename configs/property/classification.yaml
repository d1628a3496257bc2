# The label wins strictly.
formula: all(y[label] > y[j] for j in range(len(y)) if j != label)
