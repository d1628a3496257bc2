_target_: torch.optim.AdamW
lr: ${oc.select:data.learning_rate,0.003}
weight_decay: 0.01
