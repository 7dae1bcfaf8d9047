"""Values and names as C source. Nothing that a user wrote gets into it as code."""

import re
import textwrap

import numpy as np
from numpy.typing import ArrayLike


def identifier(number: int, name: str) -> str:
    """A C name for a layer. The number keeps it distinct, and the prefix keeps it from being a keyword."""
    return f"layer{number}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40].strip('_')}".rstrip("_")


def string(text: str) -> str:
    plain = re.compile(rb"[A-Za-z0-9 _.,:+%~()-]")
    return '"' + "".join(chr(b) if plain.match(bytes([b])) else f"\\{b:03o}" for b in text.encode()) + '"'


def literal(value: ArrayLike) -> str:
    """A float, with the digits that give the same float32 back."""
    return braces(np.asarray(value, np.float32))[1:-1]


def plus(pointer: str, offset: int) -> str:
    return f"{pointer} + {offset}" if offset else pointer


def braces(values: ArrayLike) -> str:
    flat = np.ravel(values)
    words = [f"{np.format_float_scientific(v, trim='0')}f" for v in flat] if flat.dtype.kind == "f" else map(str, flat)
    text = ", ".join(words)
    if len(text) <= 60:
        return f"{{{text}}}"
    per_line = 6 if flat.dtype.kind == "f" else 20
    return "{\n" + textwrap.indent(re.sub(rf"((?:[^,]+,){{{per_line}}}) ", "\\1\n", text), "    ") + "\n}"


def array(kind: str, name: str, values: ArrayLike) -> str:
    return f"static const {kind} {name}[{np.size(values)}] = {braces(values)};"
