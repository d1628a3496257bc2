"""The Hydra entry points. They import torch only once the command line has been understood."""
