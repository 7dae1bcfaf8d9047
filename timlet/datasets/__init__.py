"""Samples and labels, as their source stores them. Scaling is the network's job."""

from timlet.datasets.augment import Augment
from timlet.datasets.dataset import Dataset, Split
from timlet.datasets.named import NAMES
from timlet.datasets.settings import DataSettings
from timlet.datasets.sources import Data, load, load_samples

__all__ = ["NAMES", "Augment", "Data", "DataSettings", "Dataset", "Split", "load", "load_samples"]
