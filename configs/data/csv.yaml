name: csv
path: null
test_path: null  # by default, a fifth of the rows is for testing
header: null  # true or false, where the first row does not tell
target: null  # a column's name or position, or a list of them; by default the last
features: null  # columns, in the model's order; by default all the others
ignore: null  # columns that are no features
task: null  # classes, labels or values, where the targets do not tell
class_names: null  # in order; by default, those that occur
clip: null
normalize: auto  # a first layer standardises each feature, so eps stays in the file's units
validation: 0.1  # samples, or a share below 1, held out of the training split
limit: null  # use only the first so many training samples
