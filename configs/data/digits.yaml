name: digits
classes: 10
learning_rate: 0.01  # for Adam: an epoch has only 25 steps
clip: [0, 1]
normalize: null
validation: 0.1  # samples, or a share below 1, held out of the training split
limit: null  # use only the first so many training samples
