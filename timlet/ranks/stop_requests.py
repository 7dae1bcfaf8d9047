"""Signals as requests to stop, which a run honours after its step, on all ranks at once."""

import signal
import sys
import threading
from types import FrameType
from typing import Any, NoReturn, Self

from timlet.ranks import Communicator
from timlet.support import system

_NAMES = "SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP", "SIGBREAK"  # the last is Windows' Ctrl-Break
_STOP_SIGNALS = [signal.Signals[name] for name in _NAMES if hasattr(signal, name)]
_listening: list["StopRequests"] = []  # more than one if a callback calls `fit`
_forking = threading.local()


class StopRequests:
    """Notes the first signal. After it, only Ctrl-C acts at once: schedulers and `timeout` repeat their signals."""

    def __init__(self, world: Communicator) -> None:
        self._world = world
        self._callers_handlers: dict[int, Any] = {}
        self.is_forced = False  # a second Ctrl-C: leave at once

    @property
    def received(self) -> int:
        """The signal, or 0. All ranks learn of it at the same step."""
        return self._world.signal

    def __enter__(self) -> Self:
        self._world.forget_signal()
        if threading.current_thread() is threading.main_thread():  # no other thread can set a handler
            _listening.append(self)
            for number in filter(_may_take, _STOP_SIGNALS):
                self._callers_handlers[number] = signal.getsignal(number)
                signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        self._restore()

    def stop(self) -> NoReturn:
        raise KeyboardInterrupt if self.received == signal.SIGINT else SystemExit(128 + self.received)

    def _note(self, number: int, _: FrameType | None) -> None:
        if self._world.own_signal and number == signal.SIGINT:
            self.is_forced = True
            self._restore()
            raise KeyboardInterrupt
        self._world.own_signal = self._world.own_signal or number

    def _restore(self) -> None:
        for number, handler in self._callers_handlers.items():
            signal.signal(number, handler)
        if self in _listening:
            _listening.remove(self)


def _may_take(number: signal.Signals) -> bool:
    """A handler from outside Python could not be put back, and a hang-up that is ignored, as under nohup, stays so."""
    handler = signal.getsignal(number)
    return handler is not None and (number.name, handler) != ("SIGHUP", signal.SIG_IGN)


if sys.platform != "win32":  # which has no fork

    def _block_for_fork() -> None:
        """Python would drop a signal that reached the child before it had the caller's handlers back."""
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS if _listening else ())

    def _unblock() -> None:
        if hasattr(_forking, "mask"):  # not if this module was imported in the midst of the fork
            signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)

    def _stop_listening_in_child() -> None:
        """A forked worker takes no steps, so with our handlers nothing but SIGKILL would end it."""
        while _listening:
            _listening[-1]._restore()
        _unblock()

    system.at_fork(before=_block_for_fork, after_in_parent=_unblock, after_in_child=_stop_listening_in_child)
