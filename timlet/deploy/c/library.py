"""The C in `kernels/`, as named pieces. A model's file gets only the pieces that it uses.

A piece starts at a line such as `//: name needs=other,another flash=120 stack=32`. The figures are the bytes of its
code and of its own stack frame on a Cortex-M4; `python -m benchmarks.c_export --kernels` measures them.
`linked=` counts the code that it draws from the compiler's own library.
"""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).with_name("kernels")


@dataclass(frozen=True)
class Piece:
    name: str
    text: str
    needs: tuple[str, ...]
    flash: int
    stack: int
    linked: int


@functools.cache
def all_pieces() -> dict[str, Piece]:
    pieces = {}
    for path in sorted(FOLDER.glob("*.c")):
        for section in re.split(r"^//: ", path.read_text("utf-8"), flags=re.MULTILINE)[1:]:
            heading, _, text = section.partition("\n")
            name, *settings = heading.split()
            keys = dict(setting.split("=") for setting in settings)
            needs = tuple(keys["needs"].split(",")) if "needs" in keys else ()
            assert name not in pieces, name
            figures = (int(keys.get(key, 0)) for key in ("flash", "stack", "linked"))
            pieces[name] = Piece(name, text.strip(), needs, *figures)
    return pieces


def pieces_for(names: Iterable[str]) -> list[Piece]:
    """Those pieces and all that they need, each after what it needs."""
    found: dict[str, Piece] = {}

    def visit(name: str) -> None:
        if name not in found:
            for needed in all_pieces()[name].needs:
                visit(needed)
            found[name] = all_pieces()[name]

    for name in ("base", *names):
        visit(name)
    return list(found.values())


def stack_of(name: str) -> int:
    """A piece's frame, and the deepest of those that it needs."""
    piece = all_pieces()[name]
    return piece.stack + max(map(stack_of, piece.needs), default=0)
