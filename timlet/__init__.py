"""Train small neural networks on a CPU, stop at any moment, and resume to the same bits."""

from timlet import datasets, io, layers
from timlet.dumps import diff, inspect, verify
from timlet.errors import DamageError, DivergedError, TimletError
from timlet.layers import Kept, Layer, Parameter, Spec, Uniform
from timlet.loading import load
from timlet.network import Network, Scaling
from timlet.threads import set_threads
from timlet.trainer import SGD, Adam, Trainer, evaluate, predict, resume, train
from timlet.version import __version__

__all__ = [
    "SGD",
    "Adam",
    "DamageError",
    "DivergedError",
    "Kept",
    "Layer",
    "Network",
    "Parameter",
    "Scaling",
    "Spec",
    "TimletError",
    "Trainer",
    "Uniform",
    "__version__",
    "datasets",
    "diff",
    "evaluate",
    "inspect",
    "io",
    "layers",
    "load",
    "predict",
    "resume",
    "set_threads",
    "train",
    "verify",
]
