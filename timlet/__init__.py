"""Train small neural networks on a CPU, stop at any moment, and resume to the same bits."""

from timlet import datasets, io, layers
from timlet.dumps import diff, inspect, report, verify
from timlet.errors import DamageError, DivergedError, TimletError
from timlet.layers import Kept, Layer, Normal, Parameter, Spec, Uniform
from timlet.loading import load
from timlet.network import Network, Scaling
from timlet.network.gradient_check import check_gradients
from timlet.threads import set_threads
from timlet.trainer import Trainer, evaluate, predict, resume, train
from timlet.trainer.optimizers import SGD, Adam, AdamW, RMSprop
from timlet.version import __version__

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "DamageError",
    "DivergedError",
    "Kept",
    "Layer",
    "Network",
    "Normal",
    "Parameter",
    "RMSprop",
    "Scaling",
    "Spec",
    "TimletError",
    "Trainer",
    "Uniform",
    "__version__",
    "check_gradients",
    "datasets",
    "diff",
    "evaluate",
    "inspect",
    "io",
    "layers",
    "load",
    "predict",
    "report",
    "resume",
    "set_threads",
    "train",
    "verify",
]
