"""Random changes to training samples, drawn afresh in every epoch."""

from timlet.datasets.augment.settings import Augment

__all__ = ["Augment"]
