"""A run's metrics as TensorBoard event files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from timlet.errors import at
from timlet.extras import needs_extra
from timlet.trainer.progress import Epoch

_SUFFIX = ".timlet"


def writer_class() -> Any:
    with needs_extra("tensorboard"):
        from tensorboardX import SummaryWriter
    return SummaryWriter


class EpochBoard:
    """Like metrics.csv, the events are written anew from the history at each start, so no step is lost or doubled."""

    def __init__(self, run: Path, history: Iterable[Epoch]) -> None:
        self._folder = run.absolute() / "tensorboard"
        with at(self._folder):
            for earlier in self._folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
                earlier.unlink()
            # `purge_step` tells a TensorBoard that is already running to forget the steps that it has read.
            self._writer = writer_class()(str(self._folder), purge_step=0, flush_secs=5, filename_suffix=_SUFFIX)
        for epoch in history:
            self.add(epoch)

    def add(self, epoch: Epoch) -> None:
        for column, value in epoch._asdict().items():
            if value is not None and column not in ("epoch", "step"):
                split, _, metric = column.partition("_")
                tag = f"{metric}/{split}" if split in ("train", "validation") else column
                self._writer.add_scalar(tag, value, epoch.step)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with at(self._folder):
            self._writer.close()
