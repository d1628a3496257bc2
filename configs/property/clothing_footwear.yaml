# Fashion-MNIST: clothing is never taken for footwear, nor footwear for clothing.
# Trousers (1) and bags (8) are in neither group, and hold vacuously.
formula: |
  implies(label in clothing, all(y[label] > y[j] for j in footwear))
  and implies(label in footwear, all(y[label] > y[j] for j in clothing))
clothing: [0, 2, 3, 4, 6]
footwear: [5, 7, 9]
