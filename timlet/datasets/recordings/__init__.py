"""Files of sensor logs and of sound. `codec/recordings` cuts them into windows."""

from timlet.datasets.recordings.edge_impulse import LOG_ENDINGS
from timlet.datasets.recordings.finding import find, has_lists_of_splits
from timlet.datasets.recordings.reading import Reader

__all__ = ["LOG_ENDINGS", "Reader", "find", "has_lists_of_splits"]
