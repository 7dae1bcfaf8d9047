"""Write branches in Python without naming every input. A block becomes plain layers when the network is built."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from timlet.layers.base import Block, Layer
from timlet.layers.joins import Add

Path: TypeAlias = "Block | Iterable[Path]"


@dataclass(frozen=True, init=False)
class Branches(Block):
    """Paths that each start from the layer above, and the layer that joins their ends. An empty path is a shortcut."""

    paths: tuple[Path, ...]
    join: Layer

    def __init__(self, *paths: Path, join: Layer) -> None:
        vars(self).update(paths=paths, join=join)


class Residual(Branches):
    """A residual block.

    y = body(x) + shortcut(x). `name` names the sum.
    """

    def __init__(self, body: Path, shortcut: Path = (), *, name: str | None = None) -> None:
        super().__init__(body, shortcut, join=Add(name=name))


@dataclass(frozen=True)
class Shared(Block):
    """One path on each of several `inputs`, with one set of weights, as in a Siamese network. `join` takes its ends."""

    path: Path
    inputs: Sequence[str]
    join: Layer


Source: TypeAlias = int | str  # a position in the list of layers, with -1 for the first input; or a name


class Placed(NamedTuple):
    """A layer, what it reads unless it names its inputs, and the position of any layer whose weights it uses."""

    layer: Layer
    above: tuple[Source, ...]
    original: int | None = None


def unfold(layers: Path) -> list[Placed]:
    """The plain layers of a path, in order."""
    unfolded: list[Placed] = []
    _follow(layers, -1, unfolded)
    return unfolded


def _follow(path: Path, above: Source, unfolded: list[Placed]) -> Source:
    """Add a path that starts from `above`, and give its end."""
    if isinstance(path, Branches):
        ends = tuple(_follow(branch, above, unfolded) for branch in path.paths)
        unfolded.append(Placed(path.join, ends))
    elif isinstance(path, Shared):
        unfolded.append(Placed(path.join, _follow_shared(path, unfolded)))
    elif isinstance(path, Iterable) and not isinstance(path, str | dict):
        for item in path:
            above = _follow(item, above, unfolded)
        return above
    else:
        unfolded.append(Placed(path, (above,)))  # type: ignore[arg-type]  # the graph refuses what is no layer
    return len(unfolded) - 1


def _follow_shared(block: Shared, unfolded: list[Placed]) -> tuple[Source, ...]:
    (first, *others), start = block.inputs, len(unfolded)
    ends = [_follow(block.path, first, unfolded)]
    originals = dict(enumerate(unfolded[start:], start))
    for source in others:
        copies: dict[Source | None, Source] = {first: source}
        for copy, (position, placed) in enumerate(originals.items(), len(unfolded)):
            copies |= dict.fromkeys([position, placed.layer.name], copy)
        for position, (layer, above, _) in originals.items():
            reads = tuple(copies.get(each, each) for each in layer.inputs or above)
            unfolded.append(Placed(replace(layer, name=None, inputs=None), reads, position))
        ends.append(copies[ends[0]])
    return tuple(ends)
