_target_: certtrain.models.conv_small
