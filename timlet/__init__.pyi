# The public names. `__init__.py` reads this list, and imports each one when it is first used.

from . import datasets, dumps, io, layers
from .datasets import Augment
from .dumps import diff, inspect, report, verify
from .errors import DamageError, DivergedError, TimletError
from .interop import export, import_model
from .layers import Kept, Layer, Normal, Parameter, Spec, Uniform
from .loading import load
from .network import Network, Scaling
from .network.gradient_check import check_gradients
from .network.heads import with_head
from .ranks import rank
from .threads import set_threads
from .trainer import (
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
from .trainer.frame_loop import frames
from .trainer.profiling import profile
from .trainer.replaying import replay
from .trainer.tracing import dump
from .version import __version__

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
    "dumps",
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
