"""The training loop, the optimizers and the run folder."""

from timlet.trainer.callbacks import Callback
from timlet.trainer.fine_tuning import load_parameters
from timlet.trainer.fit import FitResult
from timlet.trainer.jobs import resume, train
from timlet.trainer.optimizers import SGD, Adam, AdamW, Group, Optimizer, RMSprop
from timlet.trainer.schedules import (
    ConstantSchedule,
    CosineSchedule,
    EarlyStopping,
    ExponentialSchedule,
    FunctionSchedule,
    ReduceOnPlateau,
    Schedule,
    StepSchedule,
)
from timlet.trainer.trainer import Trainer

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Callback",
    "ConstantSchedule",
    "CosineSchedule",
    "EarlyStopping",
    "ExponentialSchedule",
    "FitResult",
    "FunctionSchedule",
    "Group",
    "Optimizer",
    "RMSprop",
    "ReduceOnPlateau",
    "Schedule",
    "StepSchedule",
    "Trainer",
    "load_parameters",
    "resume",
    "train",
]
