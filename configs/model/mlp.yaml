_target_: certtrain.models.mlp
hidden: [100, 100]
