"""The training loop, the optimizers and the run folder."""

from timlet.trainer.fine_tuning import load_parameters
from timlet.trainer.fit.callbacks import Callback
from timlet.trainer.fit.fitting import FitResult
from timlet.trainer.fit.patience import EarlyStopping, ReduceOnPlateau
from timlet.trainer.fit.schedules import ConstantSchedule, CosineSchedule, ExponentialSchedule, Schedule, StepSchedule
from timlet.trainer.jobs import resume, train
from timlet.trainer.step.optimizers import SGD, Adam, AdamW, Optimizer, RMSprop
from timlet.trainer.tools.scoring import evaluate, predict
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
    "Optimizer",
    "RMSprop",
    "ReduceOnPlateau",
    "Schedule",
    "StepSchedule",
    "Trainer",
    "evaluate",
    "load_parameters",
    "predict",
    "resume",
    "train",
]
