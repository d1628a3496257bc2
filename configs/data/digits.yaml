name: digits
classes: 10
clip: [0, 1]
normalize: null
validation: 0.1  # samples, or a share below 1, held out of the training split
limit: null  # use only the first so many training samples
