"""The training loop, the optimizers and the run folder."""

from timlet.trainer.fitting import FitResult
from timlet.trainer.jobs import resume, train
from timlet.trainer.optimizers import SGD, Adam, Optimizer
from timlet.trainer.scoring import evaluate, predict
from timlet.trainer.trainer import Trainer

__all__ = ["SGD", "Adam", "FitResult", "Optimizer", "Trainer", "evaluate", "predict", "resume", "train"]
