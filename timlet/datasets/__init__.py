"""Samples and labels, as their source stores them. Scaling is the network's job."""

from timlet.codec.dataset import Dataset, DataSettings, Split
from timlet.datasets.augment import Augment
from timlet.datasets.named import NAMES
from timlet.datasets.sources import Data, load, load_samples

__all__ = ["NAMES", "Augment", "Data", "DataSettings", "Dataset", "Split", "load", "load_samples"]
