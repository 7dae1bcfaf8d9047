"""The memory and the work that a network's C needs on a Cortex-M4, without compiling it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, prod

from timlet.deploy.c import library
from timlet.deploy.c.arena import Placed
from timlet.deploy.c.exports import statements
from timlet.deploy.c.floats.scores import scored_heads
from timlet.deploy.c.program import Program
from timlet.deploy.c.self_test import trial_lines
from timlet.deploy.c.source import class_lists
from timlet.deploy.c.steps import WORD, Step, rounded_up
from timlet.deploy.c.stream_source import pushing, starting
from timlet.layers import Embedding, FeatureLayer
from timlet.layers.integer.affine.sequences import AffineEmbedding
from timlet.network import Network

# Bytes of the functions that call the kernels, as GCC compiles them. Each is a little over what was measured.
_SAVED_REGISTERS, _SPILLED_IN_LOOPS = 36, 8
_CALLER = 24  # the frame of a self-test that calls `predict`, or of a stream's function
_WITH_FLOATS = 32  # the floating-point mode and registers that are saved, and the library's doubles
_FIXED_CODE, _PER_CALL, _PER_ARGUMENT, _PER_LOOP = 184, 4, 4, 40


@dataclass(frozen=True)
class Size:
    """What the C needs, in bytes. `ram` includes the `arena` and the `stack`, but not the `caller_bytes`.

    Those are the two arrays of floats that `model_predict` is given. `peak` is the layer that needs the whole arena.
    `instructions` is an estimate, for one sample. `kind` is "int8", "packed" or "float".
    A signal that is given step by step needs `stream_bytes`, in the place of the sample's array.
    `least_caller_bytes` is what firmware can't do without, so it must fit too: 0 where `model_invoke` is enough.
    """

    ram: int
    flash: int
    multiply_adds: int
    instructions: int
    arena: int
    stack: int
    peak: str
    caller_bytes: int
    stream_bytes: int | None
    least_caller_bytes: int
    kind: str


def size_of(program: Program) -> Size:
    ends = [*program.before, *program.after]
    in_core = _frame(program, program.core) + _deepest(program.core) if program.core else 0
    stack = _frame(program, ends) + max(_deepest(ends), in_core)
    stack += _CALLER * sum(map(bool, (program.trial or program.stream, program.trial and program.trial.streams)))
    stack += _WITH_FLOATS * program.has_floats
    constants = sum(each.flash for each in program.definitions) + sum(each.flash for each in program.pieces)
    constants += sum(piece.linked for piece in program.pieces)
    names = [str(name) for classes in class_lists(program).values() for name in classes]
    constants += sum(WORD + rounded_up(len(name.encode()) + 1) for name in names)
    slid = sum(slide.bytes for placed in program.stages for slide in placed.slides)
    network = program.network
    is_packed = any(node.layer.type.startswith("packed_") for node in network.nodes)
    return Size(
        ram=program.arena + WORD + sum(each.ram for each in program.definitions) + stack,
        flash=constants + _code(program),
        multiply_adds=sum(node.spec.multiply_adds for node in network.nodes),
        instructions=ceil(slid + sum(call.step.instructions for call in program.calls)),
        arena=program.arena,
        stack=stack,
        peak=max(program.stages, key=lambda placed: placed.need).stage.name,
        caller_bytes=_float_bytes(network, [*network.inputs, *network.heads]),
        stream_bytes=program.stream.bytes if program.stream else None,
        least_caller_bytes=_least_caller_bytes(program),
        kind="packed" if is_packed else "int8" if program.entries else "float",
    )


def _float_bytes(network: Network, names: Iterable[str]) -> int:
    shapes = network.map_shapes()
    return WORD * sum(prod(shapes[name]) for name in names)


def _least_caller_bytes(program: Program) -> int:
    """Features, embeddings, scores and float layers are only to be had through `model_predict` or `model_push`."""
    network = program.network
    has_front = any(isinstance(node.layer, FeatureLayer | Embedding | AffineEmbedding) for node in network.nodes)
    if program.entries and not has_front and not scored_heads(network):
        return 0
    sample = _float_bytes(network, network.inputs)
    return min(sample, program.stream.bytes if program.stream else sample) + _float_bytes(network, network.heads)


def _frame(program: Program, stages: Sequence[Placed]) -> int:
    """The stack of a function that runs these stages. Arguments after the fourth go there."""
    text = _bare_code(program, stages)
    arguments = max((line.count(",") + 1 for line in text.splitlines()), default=0)
    return rounded_up(_SAVED_REGISTERS + WORD * max(arguments - 4, 0) + _SPILLED_IN_LOOPS * ("for (" in text), 8)


def _deepest(stages: Sequence[Placed]) -> int:
    steps = [call.step for placed in stages for call in placed.stage.calls]
    return max([library.stack_of("check"), *map(_stack, steps)])


def _stack(step: Step) -> int:
    if not step.kernels:
        return 0
    first = library.all_pieces()[step.kernels[0]]
    return first.stack + max(map(library.stack_of, (*first.needs, *step.kernels[1:])), default=0)


def _bare_code(program: Program, stages: Sequence[Placed]) -> str:
    """Without the layers' names, which only a trace has."""
    return re.sub(r'".*", ', "", statements(program, stages))


def _code(program: Program) -> int:
    text = _bare_code(program, program.stages)
    if program.stream:
        text += re.sub(r'".*", ', "", f"\n{starting(program.stream)}\n{pushing(program, program.stream, 'model')}\n")
    if program.trial:
        text += "\n".join(trial_lines(program, program.trial, "model"))
    calls = text.count(");\n") + 1
    return _FIXED_CODE + _PER_CALL * calls + _PER_ARGUMENT * (calls + text.count(",")) + _PER_LOOP * text.count("for (")
