"""What a head learns to give, and how well it does: classes, numbers and masks, with their scores and weights."""

from timlet.codec.targets.base import (
    Labels,
    MultiLabel,
    Numbers,
    OutputRange,
    SameAs,
    Target,
    Unscored,
    are_far_apart,
    check_each,
)

__all__ = [
    "Labels",
    "MultiLabel",
    "Numbers",
    "OutputRange",
    "SameAs",
    "Target",
    "Unscored",
    "are_far_apart",
    "check_each",
]
