name: cifar10
root: data  # torchvision's root
classes: 10
clip: [0, 1]
normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}
validation: 2000  # samples, or a share below 1, held out of the training split
limit: null  # use only the first so many training samples
