"""What the user says about a model's inputs and heads, which its file leaves open."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from timlet.errors import TimletError, suggest
from timlet.support.messages import abridged, either, option

_OF_HEADS = ("classes", "cost")


@dataclass(frozen=True)
class Choices:
    """`outputs` are the layers or tensors to end at, if not the model's own.

    Each of the `options` is one value for the only input or head, or a mapping from names to values.
    """

    outputs: Sequence[str]
    options: Mapping[str, Any]

    def by_name(self, keyword: str, names: Collection[str]) -> dict[str, Any]:
        """The option's value for each of these inputs or heads that it speaks of."""
        given, noun = self.options.get(keyword), "head" if keyword in _OF_HEADS else "input"
        if given is None:
            return {}
        if isinstance(given, Mapping):
            return {named(key, names, noun): value for key, value in given.items()}
        if len(names) > 1:
            first = plain_name(next(iter(names)))
            how = either(python=f'{keyword}={{"{first}": ...}}', shell=f"{option(keyword)} {first}=...")
            raise TimletError(
                f"the model has {len(names)} {noun}s ({abridged(names, 8)}), so say which one {keyword} is for: {how}"
            )
        return dict.fromkeys(names, given)


def named(given: str, names: Collection[str], noun: str) -> str:
    """The file's name that the user means, who may also spell it as the network will."""
    for name in sorted(names, key=lambda name: name != given):
        if given in (name, plain_name(name)):
            return name
    raise TimletError(f"the model has no {noun} {given!r}; {suggest(str(given), names)}")


def plain_name(name: str) -> str:
    """A file's name for something, in the characters that a layer's name may have."""
    return re.sub(r"[^\w.-]+", "_", name).strip("_.")[:180]
