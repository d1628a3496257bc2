defaults:
  - _self_
  - shared_hydra
  - data: null
  - model: null
  - property: null

checkpoint: null
weights: null  # a plain state dict, with model=NAME and data=NAME
onnx: null  # a network, with vnnlib=FILE or data=NAME
vnnlib: null
instances: null  # a CSV file with rows of: onnx, vnnlib, seconds

# The data, the property and whatever is `auto` here are as they were in training.
data:  # and any other setting of that data set
  root: null
  path: null
  test_path: null
eps: auto
norm: auto
clip: auto
property_file: null  # set by property=FILE.yaml
rules: null  # for multi-label data, in place of a property: a DIMACS file or a formula
label_names: null  # a list, for such a formula

method: auto  # or ibp, dual, crown_ibp, crown, alpha_crown, lp, lp_all, sdp, milp, bab; or a list
limit: null  # certify only the first so many test samples
timeout: null  # seconds for each sample
radius: false  # also find each sample's largest certified eps
require: null  # exit with status 3 if a smaller share than this is certified
export: null  # a folder: write ONNX and VNN-LIB files there, instead of certifying
attack:  # attack=null turns it off
  steps: 40
  restarts: 3
  step_size: null
  random_start: true

device: auto
devices: 1  # ranks on each node, which share the samples
num_nodes: 1
workers: null  # processes for the solvers: one for each core, or 0 for none
batch_size: 500
memory_budget: null  # megabytes
seed: 0
progress: true
pictures: true  # of a data set: counterexamples, and certified accuracy against eps
output_dir: outputs/certify/${now:%Y-%m-%d_%H-%M-%S_%f}

hydra:
  help:
    app_name: certtrain-certify
    header: |
      Answers YES, NO or MAYBE: does a network's property hold on the whole region?

      Examples:
        certtrain-certify checkpoint=RUN/checkpoints/last.ckpt
        certtrain-certify checkpoint=RUN/checkpoints/best.ckpt eps=8/255 method=dual limit=1000
        certtrain-certify model=conv_small weights=net.pth data=mnist data.root=DIR clip=null
        certtrain-certify onnx=net.onnx vnnlib=prop.vnnlib timeout=60

      What to certify, one of:
        checkpoint=FILE         a run's network, on the test split of its data
        model=NAME weights=FILE a plain state dict, with data=NAME
        onnx=FILE               with vnnlib=FILE, or with data=NAME
        instances=FILE.csv      rows of: onnx, vnnlib, seconds

      Common settings, each written as KEY=VALUE:
        eps=0.1                 also norm, clip, property, data.root; by default as in training
        data.test_path=FILE.csv of a run on a CSV file: certify every row of this one
        method=auto             from cheap to dear; or the bounds ibp, dual, crown_ibp, crown,
                                alpha_crown; the solvers lp, lp_all, sdp, milp, bab; or a list
        limit=1000              only the first so many samples
        timeout=10              seconds for each sample
        radius=true             also find each sample's largest certified eps
        require=0.9             exit with status 3 if a smaller share is certified
        export=DIR              write ONNX and VNN-LIB files, instead of certifying
        pictures=false          skip the pictures of counterexamples and of accuracy against eps
        output_dir=DIR          by default a new folder under outputs/certify;
                                that of a stopped run resumes it
