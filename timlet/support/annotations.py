"""Annotations for the sake of users' type checkers."""

from typing import Any, TypeAlias

# For an attribute that is None only in cases that the user knows of, such as the test split of data that has none.
# `Split | MaybeNone` is checked as a `Split`, without a test for None at each use. The name is typeshed's.
MaybeNone: TypeAlias = Any
