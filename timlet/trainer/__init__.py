"""The training loop, the optimizers and the run folder."""

from timlet.trainer.callbacks import Callback
from timlet.trainer.fine_tuning import load_parameters
from timlet.trainer.history import FitResult, History
from timlet.trainer.jobs import resume, train
from timlet.trainer.optimizers import SGD, Adam, AdamW, Group, Optimizer, RMSprop
from timlet.trainer.run_names import new_run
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
    "History",
    "Optimizer",
    "RMSprop",
    "ReduceOnPlateau",
    "Schedule",
    "StepSchedule",
    "Trainer",
    "load_parameters",
    "new_run",
    "resume",
    "train",
]
