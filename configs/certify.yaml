defaults:
  - _self_
  - shared_hydra
  - data: null
  - model: null
  - property: null

checkpoint: null
weights: null  # a plain state dict, with model=NAME and data=NAME

# The data, the property and whatever is `auto` here are as they were in training.
data:
  root: null
  path: null
eps: auto
norm: auto
clip: auto
property_file: null  # set by property=FILE.yaml

method: auto  # auto, ibp or dual
limit: null  # certify only the first so many test samples
timeout: null  # seconds for each sample
attack:  # attack=null turns it off
  steps: 40
  restarts: 3
  step_size: null
  random_start: true

device: auto
batch_size: 500
memory_budget: null  # megabytes
seed: 0
progress: true
output_dir: outputs/certify/${now:%Y-%m-%d_%H-%M-%S_%f}

hydra:
  help:
    app_name: certtrain-certify
    header: |
      Answers YES, NO or MAYBE for each test sample.

        certtrain-certify checkpoint=RUN/checkpoints/last.ckpt
        certtrain-certify checkpoint=RUN/checkpoints/best.ckpt eps=8/255 method=dual limit=1000
        certtrain-certify model=conv_small weights=net.pth data=mnist data.root=DIR clip=null
