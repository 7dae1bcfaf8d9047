"""Find room in the arena for a self-test that runs the whole network, and so needs a sample and outputs of its own."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod

from timlet.deploy.c import ends
from timlet.deploy.c.arena import Placed
from timlet.deploy.c.calls import prefixes_of
from timlet.deploy.c.steps import WORD, Definition, Use, rounded_up
from timlet.deploy.c.streaming import Stream
from timlet.network import Network
from timlet.network.editor import scaling_of

Span = tuple[int, int]


@dataclass(frozen=True)
class Trial:
    """The offsets of the sample and the outputs, and the arena that has both. `scalings` are the inputs', in C.

    One that `streams` has a stream in the place of the sample, since a signal is much larger than its features.
    """

    sample: int
    outputs: int
    arena: int
    streams: bool
    scalings: dict[str, str]
    definitions: list[Definition]


def trial_of(network: Network, stages: Sequence[Placed], stream: Stream | None) -> Trial:
    shapes, prefixes = network.map_shapes(), prefixes_of(network)
    if streams := bool(stream and stream.frame):
        assert stream
        stages = [*stream.front, *([] if stream.resume is None else _resumed(stages[stream.resume :]))]
        last_read = len(stream.front)
        sample_bytes, output_bytes = stream.bytes + WORD * stream.channels, WORD * stream.outputs
    else:
        last_read = max(number for number, placed in enumerate(stages) if _reads_sample(placed))
        sample_bytes, output_bytes = (WORD * sum(prod(shapes[n]) for n in x) for x in (network.inputs, network.heads))
    first, reading = stages[0], stages[: last_read + 1]
    if not streams and not last_read and _replaces_sample(first, sample_bytes):
        sample = first.places[first.stage.output]
    else:
        sample = _lowest_place(sample_bytes, _spans(reading))
    writes = [(placed.stage.output.outside or "").startswith("outputs") for placed in stages]
    first_written = 0 if streams and stream and stream.states else writes.index(True)
    still_read = [(sample, sample + sample_bytes)] if first_written <= last_read else []
    outputs = _lowest_place(output_bytes, [*_spans(stages[max(first_written - 1, 0) :]), *still_read])
    uses = {n: Use(network, n, x, {}, [], [], x.shape, prefixes[n], prefixes[n]) for n, x in network.inputs.items()}
    scalings = {name: ends.scaling(use, *scaling_of(use.layer)) for name, use in uses.items()}
    definitions = [definition for use in uses.values() for definition in use.definitions]
    return Trial(sample, outputs, max(sample + sample_bytes, outputs + output_bytes), streams, scalings, definitions)


def _resumed(stages: Sequence[Placed]) -> list[Placed]:
    """Of the first stage only the output is left, to which a stream copies its window."""
    first, *rest = stages
    return [replace(first, places={x: place for x, place in first.places.items() if x is first.stage.output}), *rest]


def _reads_sample(placed: Placed) -> bool:
    places = [tensor.outside or "" for tensor in placed.stage.inputs]
    return any(re.search(r"\bsample\b", text) for text in (*places, *(call.step.code for call in placed.stage.calls)))


def _replaces_sample(placed: Placed, sample_bytes: int) -> bool:
    """Whether a stage can work on the whole sample just where its own output lies."""
    output = placed.stage.output
    return placed.stage.calls[0].step.in_place and not output.outside and output.bytes == sample_bytes


def _spans(stages: Iterable[Placed]) -> list[Span]:
    return [(start, start + rounded_up(x.bytes)) for placed in stages for x, start in placed.places.items()]


def _lowest_place(size: int, taken: list[Span]) -> int:
    place = 0
    for start, end in sorted(taken):
        if start < place + size:
            place = max(place, end)
    return place
