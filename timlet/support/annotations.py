"""Annotations for the sake of users' type checkers."""

from typing import Any, Protocol, TypeAlias

# For an attribute that is None only in cases that the user knows of, such as the test split of data that has none.
# `Split | MaybeNone` is checked as a `Split`, without a test for None at each use. The name is typeshed's.
MaybeNone: TypeAlias = Any


class Indexable(Protocol):
    """A source of one's own, such as a PyTorch data set."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: Any, /) -> Any: ...
