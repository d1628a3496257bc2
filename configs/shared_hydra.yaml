# Hydra writes nothing of its own for a job, so it cannot overwrite another run's files.
defaults:
  - override hydra/job_logging: none
  - _self_

hydra:
  output_subdir: null
  callbacks:
    fresh_sweep:
      _target_: certtrain.cli.app.FreshSweep
  run:
    dir: .
  sweep:
    dir: ${output_dir}
    subdir: ${hydra.job.num}
  help:
    template: |-
      ${hydra.help.header}
      Options:
        --cfg job               print every setting with its value, and stop
        --multirun              run each combination of KEY=A,B in turn
        --config-dir DIR        find your own configs there, such as DIR/data/NAME.yaml
        --version, --hydra-help
