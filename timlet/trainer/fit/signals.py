"""Hold back a request to stop until the step has ended and the run is saved."""

import signal
import threading
from types import FrameType
from typing import Any, NoReturn, Self

from timlet.ranks import Team

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class StopRequests:
    """Notes the first signal. After it, only Ctrl-C acts at once: schedulers and `timeout` repeat their signals."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._callers_handlers: dict[int, Any] = {}

    @property
    def received(self) -> int:
        """The signal, or 0. All ranks learn of it at the same step."""
        return self._team.signal

    def __enter__(self) -> Self:
        self._team.forget_signal()
        if threading.current_thread() is threading.main_thread():  # no other thread can set a handler
            for number in _STOP_SIGNALS:
                if signal.getsignal(number) is not None:  # a handler from outside Python could not be put back
                    self._callers_handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        self._restore()

    def stop(self) -> NoReturn:
        raise KeyboardInterrupt if self.received == signal.SIGINT else SystemExit(128 + self.received)

    def _note(self, number: int, _: FrameType | None) -> None:
        if self._team.own_signal and number == signal.SIGINT:
            self._restore()
            raise KeyboardInterrupt
        self._team.own_signal = self._team.own_signal or number

    def _restore(self) -> None:
        for number, handler in self._callers_handlers.items():
            signal.signal(number, handler)
