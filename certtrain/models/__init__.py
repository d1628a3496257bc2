"""Plain modules. Layers are numbered as in `nn.Sequential`, so published state dicts fit."""

from certtrain.models.architectures import Normalize, conv_large, conv_small, mlp

__all__ = ["Normalize", "conv_large", "conv_small", "mlp"]
