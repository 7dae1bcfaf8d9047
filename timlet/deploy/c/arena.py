"""Lay out all feature maps and scratch in one array, which is just as large as the neediest stage.

An output overwrites the part of its input that is done with. Where the free bytes are not in one piece, or not where
they are needed, the live maps slide aside first. That costs about an instruction a byte, and is seldom needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from timlet.deploy.c.stages import Stage
from timlet.deploy.c.steps import WORD, Tensor, rounded_up

Places: TypeAlias = dict[Tensor, int]


class Slide(NamedTuple):
    source: int
    target: int
    bytes: int


class Need(NamedTuple):
    """A stage's bytes, if its output starts `lead` bytes before the input that it overwrites."""

    bytes: int
    overwritten: Tensor | None = None
    lead: int = 0


@dataclass(frozen=True)
class Placed:
    """A stage, the slides that come before it, and where everything then lies."""

    stage: Stage
    need: int
    slides: list[Slide]
    places: Places


def plan(stages: Sequence[Stage]) -> tuple[int, list[Placed]]:
    """The arena's size, and each stage's layout."""
    last_readers = {x: stage for stage in stages for x in stage.inputs}
    live: list[Tensor] = []
    needs = {}
    for stage in stages:
        needs[stage] = _need(stage, live, [x for x in live if last_readers[x] is stage])
        live = [x for x in (*live, stage.output) if not x.outside and last_readers[x] is not stage]
    size = max(need.bytes for need in needs.values())
    places: Places = {}
    placed = []
    for stage, need in needs.items():
        slides: list[Slide] = []
        if (found := _fit(stage, need, places, size)) is None:
            slides, places = _open_gap(places, need.overwritten, size)
            found = _fit(stage, need, places, size)
            assert found is not None
        placed.append(Placed(stage, need.bytes, slides, found))
        places = {x: place for x, place in found.items() if last_readers.get(x, stage) is not stage}
    return size + WORD, placed  # kernels may read a word that starts at a map's last byte


def _room(tensor: Tensor) -> int:
    return 0 if tensor.outside else rounded_up(tensor.bytes)


def _need(stage: Stage, live: list[Tensor], dying: list[Tensor]) -> Need:
    fixed, output = sum(map(_room, (*live, stage.scratch, stage.band))), _room(stage.output)
    needs = [Need(fixed + output)]
    for x in dying:
        if (lead := stage.lead(x)) is not None:
            lead = max(rounded_up(lead), output - _room(x))
            needs.append(Need(fixed + lead, x, lead))
    return min(needs, key=lambda need: need.bytes)


def _fit(stage: Stage, need: Need, live: Places, size: int) -> Places | None:
    """Each thing goes as high as it can, since outputs move down from their inputs."""
    places = dict(live)
    for tensor in (stage.output, stage.scratch, stage.band):
        if not _room(tensor):
            continue
        place = _highest_place(tensor, places, size)
        if tensor is stage.output and need.overwritten:
            others = {x: start for x, start in places.items() if x is not need.overwritten}
            over = _highest_place(tensor, others, places[need.overwritten] - need.lead + _room(tensor))
            place = max(place, over)
        if place < 0:
            return None
        places[tensor] = place
    return places


def _highest_place(tensor: Tensor, taken: Places, end: int) -> int:
    """It is below 0 if there is none."""
    place = end - _room(tensor)
    for other, start in sorted(taken.items(), key=lambda item: -item[1]):
        if start < place + _room(tensor) and place < start + _room(other):
            place = start - _room(tensor)
    return place


def _open_gap(live: Places, above: Tensor | None, size: int) -> tuple[list[Slide], Places]:
    """Gather all the free bytes just below one map, or else below them all."""
    order = sorted(live, key=live.__getitem__)
    split = order.index(above) if above else 0
    places, bottom, top = {}, 0, size
    for tensor in order[:split]:
        places[tensor], bottom = bottom, bottom + _room(tensor)
    for tensor in reversed(order[split:]):
        places[tensor] = top = top - _room(tensor)
    return [Slide(live[x], place, _room(x)) for x, place in places.items() if place != live[x]], places
