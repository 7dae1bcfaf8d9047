"""A run's metrics as a TensorBoard event file."""

import contextlib
import os
import socket
import struct
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from timlet.errors import at, needs_extra
from timlet.io.run_folder import open_in_run
from timlet.io.runs import TENSORBOARD
from timlet.trainer.progress import Epoch

_SUFFIX = ".timlet"
_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")  # a record is a length, then data, each with its checksum


def tensorboard_x() -> Any:
    with needs_extra("tensorboard"):
        import tensorboardX
    return tensorboardX


class EpochBoard:
    """One file that only grows, because a TensorBoard that is running never gets past one that is deleted.

    An epoch that the file has already, as after a kill, is not written twice. If it has come out differently, a restart
    event makes TensorBoard forget the steps from there on. We write the records ourselves, since tensorboardX can't
    append, and its queue would be shared with forked workers.
    """

    def __init__(self, run: Path, history: Iterable[Epoch]) -> None:
        library = tensorboard_x()
        self._proto, self._checksum = library.proto.event_pb2, library.record_writer.masked_crc32c
        folder = run.absolute() / TENSORBOARD
        new = folder / f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}{_SUFFIX}"
        with at(folder):
            folder.mkdir(exist_ok=True)
            self._path = max(folder.glob(f"events.out.tfevents.*{_SUFFIX}"), default=new)
        self._file = open_in_run(self._path)
        try:
            self._ahead = self._shown()  # those that `add` has not come to yet
            if not self._file.seek(0, os.SEEK_END):
                self._write(file_version="brain.Event:2")
                self._forget_from(
                    0
                )  # TensorBoard takes the first of these for a start, and only later ones as restarts
            for epoch in history:
                self.add(epoch)
        except BaseException:
            self._file.close()
            raise

    def add(self, epoch: Epoch) -> None:
        summary = self._proto.Event().summary
        for column, value in epoch._asdict().items():
            if value is not None and column not in ("epoch", "step"):
                split, _, metric = column.partition("_")
                tag = f"{metric}/{split}" if split in ("train", "validation") else column
                summary.value.add(tag=tag, simple_value=value)
        if self._ahead and self._ahead[0] == (epoch.step, summary.SerializeToString()):
            self._ahead.popleft()
            return
        if self._ahead:
            self._forget_from(min(epoch.step, self._ahead[0][0]))
        self._write(step=epoch.step, summary=summary)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        with self._file:
            if self._ahead and not error_type:  # the run has ended short of them
                self._forget_from(self._ahead[0][0])

    def _shown(self) -> deque[tuple[int, bytes]]:
        """Each step that TensorBoard would show, with its scalars."""
        shown: deque[tuple[int, bytes]] = deque()
        for event in self._events():
            if event.session_log.status == self._proto.SessionLog.START:
                while shown and shown[-1][0] >= event.step:
                    shown.pop()
            elif event.HasField("summary"):
                earlier = shown.pop()[1] if shown and shown[-1][0] == event.step else b""
                shown.append((event.step, earlier + event.summary.SerializeToString()))
        return shown

    def _events(self) -> Iterator[Any]:
        """The file's events. An end that a full disk or a power cut tore is cut off."""
        from google.protobuf.message import DecodeError

        with at(self._path):
            content, end = self._path.read_bytes(), 0
            with contextlib.suppress(struct.error, DecodeError):
                while length := _LENGTH.unpack_from(content, end)[0]:
                    start = end + _LENGTH.size + _CHECKSUM.size
                    if start + length + _CHECKSUM.size > len(content):
                        break
                    yield self._proto.Event.FromString(content[start : start + length])
                    end = start + length + _CHECKSUM.size
            if end < len(content):
                self._file.truncate(end)

    def _forget_from(self, step: int) -> None:
        self._write(step=step, session_log={"status": self._proto.SessionLog.START})
        self._ahead.clear()

    def _write(self, **fields: object) -> None:
        data = self._proto.Event(wall_time=time.time(), **fields).SerializeToString()
        rest = b"".join(part + _CHECKSUM.pack(self._checksum(part)) for part in (_LENGTH.pack(len(data)), data))
        with at(self._path):
            while rest:
                rest = rest[self._file.write(rest) :]
