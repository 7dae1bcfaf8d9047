"""The memory and the work that a network's C needs on a Cortex-M4, without compiling it."""

import re
from dataclasses import dataclass
from math import ceil

from timlet import io
from timlet.deploy.c import library
from timlet.deploy.c.program import Program, program_of
from timlet.deploy.c.source import class_lists, statements
from timlet.deploy.c.steps import WORD, Step, rounded_up
from timlet.network import Network
from timlet.network.loading import load

# Bytes of the functions that call the kernels, as GCC compiles them. Each is a little over what was measured.
_FRAMES = 64
_FIXED_CODE, _PER_CALL, _PER_ARGUMENT, _PER_LOOP = 120, 4, 4, 40


@dataclass(frozen=True)
class Size:
    """What the C needs, in bytes. `ram` includes the `arena` and the `stack`, but not the caller's arrays of floats.

    `peak` is the layer that needs the whole arena. `instructions` is an estimate, for one sample.
    """

    ram: int
    flash: int
    multiply_adds: int
    instructions: int
    arena: int
    stack: int
    peak: str


def size(source: io.Source | Network) -> Size:
    return size_of(program_of(source if isinstance(source, Network) else load(source)))


def size_of(program: Program) -> Size:
    stack = _FRAMES + max(_stack(call.step) for call in program.calls)
    constants = sum(each.flash for each in (*program.definitions, *program.pieces))
    names = [str(name) for classes in class_lists(program).values() for name in classes]
    constants += sum(WORD + rounded_up(len(name.encode()) + 1) for name in names)
    slid = sum(slide.bytes for placed in program.stages for slide in placed.slides)
    return Size(
        ram=program.arena + WORD + sum(each.ram for each in program.definitions) + stack,
        flash=constants + _code(program),
        multiply_adds=sum(node.spec.multiply_adds for node in program.network.nodes),
        instructions=ceil(slid + sum(call.step.instructions for call in program.calls)),
        arena=program.arena,
        stack=stack,
        peak=max(program.stages, key=lambda placed: placed.need).stage.name,
    )


def _stack(step: Step) -> int:
    if not step.kernels:
        return 0
    first = library.all_pieces()[step.kernels[0]]
    return first.stack + max(map(library.stack_of, (*first.needs, *step.kernels[1:])), default=0)


def _code(program: Program) -> int:
    text = re.sub(r'".*", ', "", statements(program, program.stages))
    calls = text.count(");\n") + 1
    return _FIXED_CODE + _PER_CALL * calls + _PER_ARGUMENT * (calls + text.count(",")) + _PER_LOOP * text.count("for (")
