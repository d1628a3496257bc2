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
