"""The one LightningModule, its data module, its checkpoints and its logger."""

from certtrain.training.data import TensorData
from certtrain.training.module import Plan, RobustModule

__all__ = ["Plan", "RobustModule", "TensorData"]
