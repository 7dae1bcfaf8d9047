"""Train small neural networks on a CPU, stop at any moment, and resume to the same bits."""

from timlet import datasets, io, layers
from timlet.datasets import Augment
from timlet.dumps import diff, inspect, report, verify
from timlet.errors import DamageError, DivergedError, TimletError
from timlet.interop import export, import_model
from timlet.layers import Kept, Layer, Normal, Parameter, Spec, Uniform
from timlet.loading import load
from timlet.network import Network, Scaling
from timlet.network.gradient_check import check_gradients
from timlet.network.heads import with_head
from timlet.ranks import rank
from timlet.threads import set_threads
from timlet.trainer import (
    SGD,
    Adam,
    AdamW,
    Callback,
    ConstantSchedule,
    CosineSchedule,
    EarlyStopping,
    ExponentialSchedule,
    ReduceOnPlateau,
    RMSprop,
    StepSchedule,
    Trainer,
    evaluate,
    load_parameters,
    predict,
    resume,
    train,
)
from timlet.trainer.frame_loop import frames
from timlet.trainer.profiling import profile
from timlet.trainer.replaying import replay
from timlet.trainer.tracing import dump
from timlet.version import __version__

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Augment",
    "Callback",
    "ConstantSchedule",
    "CosineSchedule",
    "DamageError",
    "DivergedError",
    "EarlyStopping",
    "ExponentialSchedule",
    "Kept",
    "Layer",
    "Network",
    "Normal",
    "Parameter",
    "RMSprop",
    "ReduceOnPlateau",
    "Scaling",
    "Spec",
    "StepSchedule",
    "TimletError",
    "Trainer",
    "Uniform",
    "__version__",
    "check_gradients",
    "datasets",
    "diff",
    "dump",
    "evaluate",
    "export",
    "frames",
    "import_model",
    "inspect",
    "io",
    "layers",
    "load",
    "load_parameters",
    "predict",
    "profile",
    "rank",
    "replay",
    "report",
    "resume",
    "set_threads",
    "train",
    "verify",
    "with_head",
]
