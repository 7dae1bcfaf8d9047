"""A network as a planned program, in three parts: up to the integers, the int8 layers, and on to the outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from timlet.deploy.c import library
from timlet.deploy.c.arena import Placed, plan
from timlet.deploy.c.calls import INT8, Call, calls_of
from timlet.deploy.c.stages import stages_of
from timlet.deploy.c.steps import Definition, Tensor
from timlet.layers.integer.formats import Format
from timlet.network import Network


@dataclass(frozen=True)
class Port:
    """Integers that firmware may write before the core runs, or read after it.

    `name` is the network's input or head, `layer` the layer that gives them, and `place` their offset in the arena.
    """

    name: str
    layer: str
    values: int
    format: Format
    place: int


@dataclass(frozen=True)
class Program:
    """A network with no int8 layers has everything in `before`, and no ports."""

    network: Network
    arena: int
    before: list[Placed]
    core: list[Placed]
    after: list[Placed]
    entries: list[Port]
    exits: list[Port]

    @property
    def stages(self) -> list[Placed]:
        return [*self.before, *self.core, *self.after]

    @property
    def calls(self) -> Iterator[Call]:
        return (call for placed in self.stages for call in placed.stage.calls)

    @cached_property
    def definitions(self) -> list[Definition]:
        """Those that layers share come once."""
        return list(dict.fromkeys(definition for call in self.calls for definition in call.definitions))

    @cached_property
    def pieces(self) -> list[library.Piece]:
        names = [kernel for call in self.calls for kernel in call.step.kernels]
        names += ["slide"] * any(placed.slides for placed in self.stages)
        names += ["check", "fill_with_noise"] * bool(self.entries)
        return library.pieces_for(names)


def program_of(network: Network) -> Program:
    calls, _ = calls_of(network)
    parts = _parts(calls)
    stages = [stages_of(part, _read_by(set(calls) - set(part))) for part in parts]
    arena, placed = plan([stage for part in stages for stage in part])
    before, core, after = ([each for each in placed if each.stage in part] for part in map(set, stages))
    if not after:
        return Program(network, arena, before, core, after, [], [])
    read_later = _read_by({*parts[1], *parts[2]})
    entries = [call for call in parts[0] if call.output in read_later and call.output.dtype == INT8]
    exits = [x for call in parts[2] for x in call.inputs.values() if x.dtype == INT8]
    writers, last = {call.output: call for call in calls}, (core or before)[-1]
    return Program(
        network,
        arena,
        before,
        core,
        after,
        [_port(network, call, before[-1], _origin(network, call.name)) for call in entries],
        [_port(network, writers[x], last, _head(network, writers[x].name)) for x in dict.fromkeys(exits)],
    )


def _parts(calls: list[Call]) -> tuple[list[Call], list[Call], list[Call]]:
    """The first part ends with the last calls that make integers of something else."""
    entries = [c for c in calls if c.output.dtype == INT8 and any(x.dtype != INT8 for x in c.inputs.values())]
    if not entries:
        return calls, [], []
    early = {call.output for call in entries}
    for call in reversed(calls):
        if call.output in early:
            early.update(call.inputs.values())
    later = [call for call in calls if call.output not in early]
    return (
        [call for call in calls if call.output in early],
        [call for call in later if call.output.dtype == INT8],
        [call for call in later if call.output.dtype != INT8],
    )


def _read_by(calls: set[Call]) -> set[Tensor]:
    return {x for call in calls for x in call.inputs.values()}


def _port(network: Network, call: Call, placed: Placed, name: str) -> Port:
    layer = next(node.layer for node in network.nodes if node.name == call.name)
    return Port(name, call.name, call.output.values, layer.format, placed.places[call.output])  # type: ignore[attr-defined]


def _origin(network: Network, layer: str) -> str:
    """The input that a layer's first sources lead back to."""
    sources = {node.name: node.sources[0] for node in network.nodes}
    while layer in sources:
        layer = sources[layer]
    return layer


def _head(network: Network, layer: str) -> str:
    """The first head that is computed from a layer through float layers alone."""
    reached = {layer}
    for node in network.nodes:
        if reached.intersection(node.sources) and (node.spec.view or node.spec.dtype != INT8):
            reached.add(node.name)
    return next(name for name in network.heads if name in reached)
