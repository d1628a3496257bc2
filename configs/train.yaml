defaults:
  - _self_
  - shared_hydra
  - data: digits
  - model: mlp
  - property: classification
  - objective: wong_kolter
  - ramp: linear
  - optimizer: adam
  - scheduler: cosine
  - experiment: null

# The ball round each sample. `auto` takes the property's own setting if it has one, and else
# eps 0.1, norm inf and the data's clip.
eps: auto
norm: auto
clip: auto
property_file: null  # set by property=FILE.yaml
rules: null  # for multi-label data, in place of a property: a DIMACS file or a formula
label_names: null  # a list, for such a formula
train_eps: null  # if training is to use another eps than validation and the checkpoint do

init: null  # ibp: the initial weights for interval training
augment:
  crop: null  # pixels
  flip: null
batch_size: 50  # over all devices
seed: 0
resume: null  # a checkpoint to continue from
test: false  # true, or a number of samples: certify the last weights on the test split
pictures: true  # at the end: curves, certified accuracy against eps, and counterexamples
output_dir: outputs/train/${now:%Y-%m-%d_%H-%M-%S_%f}

attack:  # of the counterexample terms
  steps: 10
  restarts: 1
  step_size: null
  random_start: true

validation:
  method: null  # [ibp, dual] if the objective has a dual bound, and else ibp
  batch_norm_samples: 10000  # on which BatchNorm is estimated afresh after each epoch
  attack: {steps: 20, restarts: 1}

# Instead of training on data: repair this network until these properties are proved.
onnx: null
vnnlib: null  # a file, or a list of them
repair:
  lower: null  # with upper, the inputs on which to imitate the original; by default the boxes' hull
  upper: null
  decision: argmax  # or argmin: which output is the network's choice
  agreement: 0.99  # the share of unchanged decisions to aim at
  learning_rate: 1.0e-4
  steps: 100  # of each round
  timeout: 600  # seconds

gpu:
  replay: true  # each step as a CUDA graph
  compile_after: null  # seconds, after which the step's kernels are fused

trainer:  # arguments of Lightning's Trainer; add others as +trainer.NAME=VALUE
  max_epochs: 60
  max_steps: -1
  max_time: null
  accelerator: auto
  devices: 1  # on each node
  num_nodes: 1
  strategy: auto  # ddp, with several devices
  precision: 32-true  # or bf16-mixed, 16-mixed
  gradient_clip_val: null
  check_val_every_n_epoch: 1
  log_every_n_steps: 10
  enable_progress_bar: true

wandb:
  project: certtrain
  entity: null
  name: null
  group: null
  tags: null
  mode: null  # WANDB_MODE if set; else online with a login, and offline without
  counterexamples: null  # whether W&B gets their picture; by default, not of your own files

hydra:
  help:
    app_name: certtrain-train
    header: |
      Trains a network to obey a property. With no settings, this is the demo.

      Examples:
        certtrain-train data=mnist data.root=DIR model=conv_small eps=0.1 trainer.max_epochs=20
        certtrain-train data=csv data.path=FILE.csv eps=0.05 test=true
        certtrain-train objective=dl2 property=standard_robustness
        certtrain-train experiment=mnist_cpu resume=RUN/checkpoints/last.ckpt
        certtrain-train --multirun objective=pgd,wong_kolter seed=0,1 test=true
        certtrain-train onnx=net.onnx vnnlib=prop.vnnlib

      Common settings, each written as KEY=VALUE:
        data=digits             or mnist, fashion_mnist, cifar10, with data.root=DIR;
                                or your own npz, csv, image_folder, with data.path=PATH
        model=mlp               or conv_small, conv_large, cnn, cnn7, resnet;
                                or your own, as model._target_=module.Class
        objective=wong_kolter   or with bounds: ibp, crown_ibp, sabr, mtl_ibp, certified_logic;
                                with an attack: pgd, dl2, godel, lukasiewicz, product;
                                cross_entropy, combined, semantic;
                                or a list, which may add l1 or warm_up: [ibp,l1]
        property=classification or standard_robustness, clothing_footwear, FILE.yaml
        experiment=NAME         a whole recipe: mnist_cpu, fashion_cpu, clothing_footwear,
                                wong_kolter_mnist, wong_kolter_fashion, cnn7_mnist_01,
                                cnn7_mnist_03, cnn7_cifar10_2, cnn7_cifar10_8
        eps=0.1                 the ball's radius, in the data's units; 8/255 works too
        norm=inf                or 2
        trainer.max_epochs=60   also batch_size=50, optimizer.lr=RATE, seed=0
        test=false              true certifies the last weights on the test split
        output_dir=DIR          by default a new folder under outputs/train
        resume=FILE             go on from a checkpoint; repeat the run's other settings
        pictures=true           curves, certified accuracy against eps, counterexamples
        wandb.mode=offline      or online, disabled; by default online only with a login
        onnx=FILE vnnlib=FILE   instead of training on data, repair this network
