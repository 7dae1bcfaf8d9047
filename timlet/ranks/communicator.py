"""What the trainer asks of its ranks. This class serves a lone process, and `mpi` has the one for several."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from numpy.typing import NDArray

T = TypeVar("T")


class Communicator:
    """The ranks that train together.

    Each must make the same calls in the same order. If one doesn't, they all get an error, and none hangs.
    """

    rank, size = 0, 1

    def __init__(self) -> None:
        self.own_signal = 0  # that this rank has been sent
        self._signal = 0

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def signal(self) -> int:
        """A signal that any rank had been sent by the last barrier. All see the same, so they stop at one step."""
        return self.own_signal if self.size == 1 else self._signal

    def forget_signal(self) -> None:
        self.own_signal = self._signal = 0

    def barrier(self, purpose: str) -> None:
        """Wait for all the ranks, which must come for the same purpose."""

    @contextlib.contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """An error inside, on any rank, is raised on all of them."""
        yield

    def run_on_lead(self, action: Callable[[], object]) -> None:
        """Only the lead acts, and those that call this wait for it. The lead may also call it alone."""
        action()

    def all_gather(self, purpose: str, value: T) -> list[T]:
        """Every rank's value."""
        return [value]

    def broadcast(self, purpose: str, value: T) -> T:
        """The first rank's value."""
        return value

    def require_same(self, facts: Mapping[str, Any]) -> None:
        """Refuse to go on unless every rank has the same facts."""

    def all_to_all(
        self, sent: NDArray[Any], cuts: Sequence[slice], received: NDArray[Any], senders: Sequence[int]
    ) -> None:
        """Each of the `senders` gives rank r its `sent[cuts[r]]`. `received` gets them back to back.

        Call `barrier` first.
        """
        raise NotImplementedError

    def all_gather_into(self, shared: NDArray[Any], cuts: Sequence[slice]) -> None:
        """Rank r has `shared[cuts[r]]`, and gets the rest. Call `barrier` first."""
        raise NotImplementedError
