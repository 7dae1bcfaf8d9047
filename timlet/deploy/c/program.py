"""A network as a planned program, in three parts: up to the integers, the int8 layers, and on to the outputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from timlet.deploy.c import library
from timlet.deploy.c.arena import Placed, plan
from timlet.deploy.c.calls import INT8, Call, calls_of
from timlet.deploy.c.stages import stages_of
from timlet.deploy.c.steps import Definition, Tensor
from timlet.deploy.c.streaming import Stream, stream_of
from timlet.deploy.c.trial import Trial, trial_of
from timlet.layers.integer.base import IntegerLayer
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
    stream: Stream | None = None
    trial: Trial | None = None  # without one, the self-test runs the int8 layers alone

    @property
    def stages(self) -> list[Placed]:
        return [*self.before, *self.core, *self.after]

    @property
    def calls(self) -> Iterator[Call]:
        return (call for placed in self.stages for call in placed.stage.calls)

    @property
    def stream_stages(self) -> list[Placed]:
        """Those that a stream has besides."""
        return self.stream.front if self.stream else []

    @property
    def stream_calls(self) -> list[Call]:
        return [call for placed in self.stream_stages for call in placed.stage.calls]

    @cached_property
    def has_floats(self) -> bool:
        """Whether any layer computes in floats, apart from the scaling of inputs and outputs."""
        kernels = [kernel for call in self.calls for kernel in call.step.kernels]
        return any(piece.name == "floats" for piece in library.pieces_for(kernels))

    @cached_property
    def definitions(self) -> list[Definition]:
        """Those that layers share come once."""
        found = [definition for call in (*self.calls, *self.stream_calls) for definition in call.definitions]
        if self.trial:
            found += self.trial.definitions
        return list(dict.fromkeys(found))

    @cached_property
    def pieces(self) -> list[library.Piece]:
        names = [kernel for call in (*self.calls, *self.stream_calls) for kernel in call.step.kernels]
        if any(placed.slides for placed in (*self.stages, *self.stream_stages)):
            names.append("slide")
        if self.stream and (self.stream.frame or self.stream.row):
            names.append("next_row")
        if self.stream and self.stream.states:
            names.append("fill")
        names += ["check", "fill_with_sample" if self.trial else "fill_with_noise"]
        return library.pieces_for(names)


def program_of(network: Network) -> Program:
    program = _for_samples(network)
    stream = stream_of(network, program.stages)
    needs_trial = not program.entries or bool(stream and stream.frame)
    trial = trial_of(network, program.stages, stream) if needs_trial else None
    arena = max(each.arena for each in (program, stream, trial) if each)
    return replace(program, arena=arena, stream=stream, trial=trial)


def _for_samples(network: Network) -> Program:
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
    assert isinstance(layer, IntegerLayer)
    return Port(name, call.name, call.output.values, layer.format, placed.places[call.output])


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
