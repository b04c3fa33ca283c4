"""Optimizers. All that changes from step to step is in tensors, so TinyJit can replay a step."""

from uopc.nn.optim import lr_scheduler
from uopc.nn.optim._base import Optimizer, OptimizerGroup
from uopc.nn.optim._rules import LAMB, LARS, SGD, Adam, AdamW, Muon

__all__ = [
    "LAMB",
    "LARS",
    "SGD",
    "Adam",
    "AdamW",
    "Muon",
    "Optimizer",
    "OptimizerGroup",
    "lr_scheduler",
]
