name: fashion_mnist
root: data  # torchvision's root, or a folder with the four IDX files
classes: 10
clip: [0, 1]
normalize: null
validation: 2000  # samples, or a share below 1, held out of the training split
limit: null  # use only the first so many training samples
