"""Write branches in Python without naming every input. A block becomes plain layers when the network is built."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from timlet.layers.base import Layer
from timlet.layers.joins import Add

Path: TypeAlias = "Layer | Branches | Iterable[Path]"


@dataclass(frozen=True, init=False)
class Branches:
    """Paths that each start from the layer above, and the layer that joins their ends. An empty path is a shortcut."""

    paths: tuple[Path, ...]
    join: Layer

    def __init__(self, *paths: Path, join: Layer) -> None:
        vars(self).update(paths=paths, join=join)


class Residual(Branches):
    """y = body(x) + shortcut(x). `name` names the sum."""

    def __init__(self, body: Path, shortcut: Path = (), *, name: str | None = None) -> None:
        super().__init__(body, shortcut, join=Add(name=name))


def unfold(layers: Path) -> list[tuple[Layer, tuple[int, ...]]]:
    """Each layer, with the positions in this list of what it reads by default. -1 is the network's input."""
    unfolded: list[tuple[Layer, tuple[int, ...]]] = []

    def follow(path: Path, above: int) -> int:
        if isinstance(path, Branches):
            unfolded.append((path.join, tuple(follow(branch, above) for branch in path.paths)))
        elif isinstance(path, Iterable) and not isinstance(path, str | dict):
            for item in path:
                above = follow(item, above)
            return above
        else:
            unfolded.append((path, (above,)))  # type: ignore[arg-type]  # the graph refuses what is no layer
        return len(unfolded) - 1

    follow(layers, -1)
    return unfolded
