name: npz
path: null  # a file with x_train, y_train, x_test and y_test
channels: null  # first or last, where the shape does not tell
task: null  # classes, labels or values, where the targets do not tell
classes: null  # by default, the highest label plus 1
class_names: null  # in order; by default, numbers keep their values and text is sorted
divide_by: null  # the value of white; by default 255 for uint8, and else 1
clip: auto  # [0, 1] where the inputs are divided, and none otherwise
normalize: null
validation: 0.1  # samples, or a share below 1, held out of the training split
limit: null  # use only the first so many training samples
