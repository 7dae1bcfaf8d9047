# The public names. `__init__.py` reads this list, and imports each one when it is first used.

from . import datasets, deploy, dumps, io, layers, sklearn
from .codec.samples import Input
from .datasets import Augment
from .deploy import compare
from .deploy.frames import frames
from .deploy.quantizing import quantize
from .dumps import diff, inspect, report, verify
from .errors import DamageError, DivergedError, TimletError
from .interop import export, import_model
from .layers import Kept, Layer, Normal, Parameter, Spec, Uniform
from .network import Network, Scaling
from .network.editor import with_head
from .network.gradient_check import check_gradients
from .network.loading import load
from .network.streaming import Stream
from .ranks import rank
from .support.threads import set_threads
from .tools.cross_validation import cross_validate
from .tools.predicting import predict
from .tools.profiling import profile
from .tools.replaying import replay
from .tools.scoring import evaluate
from .tools.tracing import dump
from .trainer import (
    SGD,
    Adam,
    AdamW,
    Callback,
    ConstantSchedule,
    CosineSchedule,
    EarlyStopping,
    ExponentialSchedule,
    FunctionSchedule,
    Group,
    Optimizer,
    ReduceOnPlateau,
    RMSprop,
    StepSchedule,
    Trainer,
    load_parameters,
    resume,
    train,
)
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
    "FunctionSchedule",
    "Group",
    "Input",
    "Kept",
    "Layer",
    "Network",
    "Normal",
    "Optimizer",
    "Parameter",
    "RMSprop",
    "ReduceOnPlateau",
    "Scaling",
    "Spec",
    "StepSchedule",
    "Stream",
    "TimletError",
    "Trainer",
    "Uniform",
    "__version__",
    "check_gradients",
    "compare",
    "cross_validate",
    "datasets",
    "deploy",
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
    "quantize",
    "rank",
    "replay",
    "report",
    "resume",
    "set_threads",
    "sklearn",
    "train",
    "verify",
    "with_head",
]
