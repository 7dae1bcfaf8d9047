"""A program as the text of a header and a C file."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod
from pathlib import Path
from string import Template

from timlet.deploy import c_text
from timlet.deploy.c.columns import column_lists
from timlet.deploy.c.decisions import decisions
from timlet.deploy.c.exports import Export, function, in_float_mode, statements, suffixes, to_the_end
from timlet.deploy.c.program import Port, Program
from timlet.deploy.c.self_test import self_test
from timlet.deploy.c.stream_source import stream_exports
from timlet.network import Network
from timlet.support.messages import shape_text
from timlet.version import __version__


def files_of(program: Program, name: str) -> dict[str, str]:
    """The text of each file, by its name."""
    exports = list(_exports(program, name))
    parts = {
        "name": name,
        "NAME": name.upper(),
        "version": __version__,
        "declarations": "\n\n".join(export.declaration for export in exports),
        "kernels": "\n\n".join(piece.text for piece in program.pieces),
        "constants": "\n".join(definition.text for definition in program.definitions).lstrip(),
        "arena": _arena(program),
        "check": "check(values, bytes)" if program.entries else "(void)0",
        "functions": "\n\n".join(export.definition for export in exports if export.definition),
    }
    templates = {suffix: Path(__file__).with_name("templates") / f"model{suffix}" for suffix in (".h", ".c")}
    return {name + suffix: Template(path.read_text("utf-8")).substitute(parts) for suffix, path in templates.items()}


def class_lists(program: Program) -> dict[str, Sequence[str]]:
    """The class names of each head that has some."""
    named = {name: head.settings().classes for name, head in program.network.heads.items()}
    return {name: [*map(str, classes)] for name, classes in named.items() if classes}


def _arena(program: Program) -> str:
    return f"static union {{\n    int8_t bytes[{program.arena}];\n    int32_t alignment;\n}} arena;"


def _exports(program: Program, name: str) -> Iterator[Export]:
    yield _layout(program.network, name, "sample", list(program.network.inputs))
    yield from column_lists(program.network)
    yield _layout(program.network, name, "outputs", list(program.network.heads))
    yield from _class_names(program, name)
    yield function(
        "Takes raw values, channels last, and gives what `predict` does. The two arrays must not overlap.",
        f"void {name}_predict(const float *sample, float *outputs)",
        in_float_mode(program, to_the_end(program, name)),
    )
    yield from decisions(program, name)
    if program.exits:
        yield from _ports(program.entries, name, "input", "int8_t")
        yield from _ports(program.exits, name, "output", "const int8_t")
        yield function(
            "Runs the int8 layers alone, and gives the first output. It overwrites the input.",
            f"const int8_t *{name}_invoke(void)",
            f"{statements(program, program.core)}\nreturn ARENA({program.exits[0].place});".lstrip(),
        )
    if program.stream:
        yield from stream_exports(program, program.stream, name)
    comment = "1 if this build computes what timlet does. It overwrites the input and the output."
    yield function(comment, f"int {name}_self_test(void)", self_test(program, name))


def _layout(network: Network, name: str, array: str, maps: list[str]) -> Export:
    """The size of an array that has these feature maps one after another, and where each of several starts."""
    all_shapes, macro = network.map_shapes(), f"#define {name.upper()}_{array.upper()}"
    shapes = [all_shapes[each] for each in maps]
    *starts, size = accumulate(map(prod, shapes), initial=0)
    lines = [f"/* The floats of `{array}`: {', then '.join(map(shape_text, shapes))} */", f"{macro}_SIZE {size}"]
    if len(maps) > 1:
        for suffix, start in zip(suffixes(maps), starts, strict=True):
            lines.append(f"{macro}{suffix.upper()}_START {start}")
    return Export("\n".join(lines))


def _class_names(program: Program, name: str) -> Iterator[Export]:
    heads = list(program.network.heads)
    suffix_of = dict(zip(heads, suffixes(heads), strict=True))
    for head, classes in class_lists(program).items():
        array = f"const char *const {name}_classes{suffix_of[head]}[{len(classes)}]"
        count = f"#define {name.upper()}_CLASSES{suffix_of[head].upper()} {len(classes)}"
        texts = "".join(f"    {c_text.string(each)},\n" for each in classes)
        yield Export(f"/* The class names, in UTF-8 */\n{count}\nextern {array};", f"{array} = {{\n{texts}}};")


def _ports(ports: Sequence[Port], name: str, what: str, kind: str) -> Iterator[Export]:
    for port, suffix in zip(ports, suffixes([port.name for port in ports]), strict=True):
        macro, scale = "#define " + f"{name}_{what}{suffix}".upper(), port.format.scale
        yield Export(
            f"{macro}_SIZE {port.values}\n{macro}_SCALE {c_text.literal(scale)}\n"
            f"{macro}_ZERO_POINT ({port.format.zero_point})"
        )
        comment = f"The {what} as integers q, which stand for (q - ZERO_POINT) * SCALE."
        yield function(comment, f"{kind} *{name}_{what}{suffix}(void)", f"return ARENA({port.place});")
