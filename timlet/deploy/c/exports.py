"""The parts of a model's public functions, as text."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from timlet.deploy.c.arena import Placed
from timlet.deploy.c.calls import INT8
from timlet.deploy.c.program import Program
from timlet.deploy.c.steps import Tensor, c_type
from timlet.io.layer_files import file_stems


@dataclass(frozen=True)
class Export:
    """Something that firmware may use: its lines in the header, and those in the C file."""

    declaration: str
    definition: str = ""


def function(comment: str, signature: str, body: str) -> Export:
    return Export(f"/* {comment} */\n{signature};", f"{signature}\n{{\n{textwrap.indent(body, '    ')}\n}}")


def address(placed: Placed, tensor: Tensor) -> str:
    """Of a feature map, while a stage runs."""
    if tensor.outside:
        return tensor.outside
    place = f"ARENA({placed.places[tensor]})"
    return place if tensor.dtype == INT8 else f"({c_type(tensor.dtype)} *)(void *){place}"


def statements(program: Program, stages: Sequence[Placed]) -> str:
    """The stages' code. Layers are traced under the names that `compare` looks for."""
    stems, lines = file_stems(program.network.map_shapes()), []
    for placed in stages:
        lines += [f"slide(ARENA({s.source}), ARENA({s.target}), {s.bytes});" for s in placed.slides]
        lines.append(placed.stage.code(partial(address, placed), stems))
    return "\n".join(lines)


def to_the_end(program: Program, name: str, first: int = 0) -> str:
    """The code from a stage of the first part on, up to the outputs."""
    invoke = f"{name}_invoke();" if program.exits else ""
    parts = statements(program, program.before[first:]), invoke, statements(program, program.after)
    return "\n".join(filter(None, parts))


def in_float_mode(program: Program, code: str) -> str:
    return f"uintptr_t mode = flush_denormals();\n{code}\nrestore_mode(mode);" if program.has_floats else code


def suffixes(names: Sequence[str]) -> list[str]:
    """What tells several things apart in C names: their own names if those will do, and else numbers."""
    if len(names) == 1:
        return [""]
    words = [name.lower() for name in names]
    are_plain = len(set(words)) == len(words) and all(re.fullmatch(r"[a-z0-9]+(_[a-z0-9]+)*", word) for word in words)
    return [f"_{word}" for word in (words if are_plain else range(len(names)))]
