"""Plan how a signal is taken one time step at a call.

A recurrent network that goes forward keeps its state, and runs each layer on just the new step, or frame of features.
Any other keeps a window: of frames if it starts with a feature layer, so that each is made once, or else of steps.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from math import prod

from timlet import layers as L
from timlet.deploy.c.arena import Placed, plan
from timlet.deploy.c.calls import FLOAT, calls_of, prefixes_of, step_calls
from timlet.deploy.c.floats.scores import scored_heads
from timlet.deploy.c.floats.sequences import state_size
from timlet.deploy.c.stages import stages_of
from timlet.deploy.c.steps import WORD, Tensor, rounded_up
from timlet.layers.base import Shape
from timlet.layers.integer.affine.ends import AffineQuantize
from timlet.layers.recurrent import Recurrent
from timlet.network import Network
from timlet.network.editor import readers_of, scaling_of
from timlet.network.graph import Node
from timlet.network.masks import goes_by_step

COUNTERS = "hop", "steps", "rows"


@dataclass(frozen=True)
class Stream:
    """A time step has `channels` floats. With features, a `frame` of steps is gathered anew every `hop`.

    The `front` runs on each step or frame, in `arena` bytes. It gives the `outputs`, with the help of its `states`, or
    else a `row` of a window of `rows`. That is then the output of stage number `resume`, or the sample if that is None.
    """

    channels: int
    outputs: int
    rows: int
    row: Tensor | None = None
    frame: int = 0
    hop: int = 1
    front: list[Placed] = field(default_factory=list)
    arena: int = 0
    resume: int | None = None
    states: dict[str, int] = field(default_factory=dict)
    by_step: Collection[str] = ()  # the layers that then give just the last step of their output

    @property
    def bytes(self) -> int:
        """Of the struct that the caller keeps."""
        window = rounded_up(self.rows * self.row.bytes) if self.row else 0
        return WORD * (len(COUNTERS) + self.frame * self.channels + sum(self.states.values())) + window


def stream_of(network: Network, stages: Sequence[Placed]) -> Stream | None:
    """None unless the network has one input, which is a signal. `stages` are those that take a whole sample."""
    (name, given), *others = network.inputs.items()
    readers, shapes = readers_of(network), network.map_shapes()
    is_flat_signal = any(isinstance(node.layer, L.FeatureLayer | L.Embedding) for node in readers[name])
    if others or given.shape[0] == 1 or len(given.shape) > 2 or (len(given.shape) == 1 and not is_flat_signal):
        return None
    channels, outputs = prod(given.shape[1:]), sum(prod(shapes[head]) for head in network.heads)
    plain = Stream(channels, outputs, given.shape[0], Tensor(FLOAT, channels))
    scales_by_position = len(given.shape) == 1 and any(len(set(each)) > 1 for each in scaling_of(given))
    targets = {network.heads[head].target.reconstructs for head in scored_heads(network)}  # are needed whole
    if scales_by_position or name in targets or name in network.heads:
        return plain
    first = readers[name][0]
    features = first.layer if isinstance(first.layer, L.FeatureLayer) and len(readers[name]) == 1 else None
    frame, hop = (features.frame, features.hop or 1) if features else (0, 1)
    rows, start = shapes[first.name if features else name][0], {name: (frame or 1, *given.shape[1:])}
    if not targets and (sequences := _sequences_of(network, first.name if features else name)):
        by_step = {key: (1, *shape[1:]) if key in sequences else shape for key, shape in shapes.items()} | start
        arena, front = plan(stages_of(calls_of(network, by_step)[0], ()))
        recurrent = {node.name: node.layer for node in network.nodes if isinstance(node.layer, Recurrent)}
        states = {prefixes_of(network)[key]: state_size(layer) for key, layer in recurrent.items()}
        outputs = sum(prod(by_step[head]) for head in network.heads)
        return Stream(channels, outputs, rows, None, frame, hop, front, arena, states=states, by_step=sequences)
    if not features:
        return plain
    by_frame = [first.name] if targets else _kept_in_window(network, first)
    calls = step_calls(network, start | {key: (1, *shapes[key][1:]) for key in by_frame})
    row, resume = calls[-1].output, [placed.stage.name for placed in stages].index(calls[-1].name)
    row.outside = "row"
    arena, front = plan(stages_of(calls, ()))
    return Stream(channels, outputs, rows, row, frame, hop, front, arena, resume)


def _sequences_of(network: Network, start: str) -> set[str]:
    """The layers from `start` on that give a value for each step, if the network can keep a state instead."""
    shapes, sequences, has_state = network.map_shapes(), {start}, False
    for node in network.nodes:
        reads_steps = [source in sequences for source in node.sources]
        is_recurrent = isinstance(node.layer, Recurrent)
        if any(reads_steps) or is_recurrent:
            if not all(reads_steps) or not _takes_one_step(node, shapes[node.sources[0]]):
                return set()
            if len(node.spec.output) > 1:
                sequences.add(node.name)
        has_state |= is_recurrent
    return sequences if has_state else set()


def _takes_one_step(node: Node, x: Shape) -> bool:
    match node.layer:
        case Recurrent() as layer:
            return not (layer.bidirectional or layer.reverse)
        case L.Reshape():
            return len(node.spec.output) > 1 and node.spec.output[0] == x[0]
    return isinstance(node.layer, L.Embedding | L.Masking) or (len(x) > 1 and goes_by_step(node.layer))


def _kept_in_window(network: Network, features: Node) -> list[str]:
    """The feature layer, and those after it that lead to integers, which take a quarter of the room."""
    readers, chain = readers_of(network), [features.name]
    while len(readers[chain[-1]]) == 1 and chain[-1] not in network.heads:
        (reader,) = readers[chain[-1]]
        chain.append(reader.name)
        if isinstance(reader.layer, AffineQuantize):
            return chain
        if not (reader.layer.training_only or isinstance(reader.layer, L.Rescale)):
            break
    return chain[:1]
