"""Samples and labels, as their source stores them. Scaling is the network's job."""

from timlet.datasets.dataset import Dataset, Split
from timlet.datasets.named import NAMES
from timlet.datasets.sources import load, load_samples

__all__ = ["NAMES", "Dataset", "Split", "load", "load_samples"]
