"""A stream's struct and its two functions, as text."""

import textwrap
from collections.abc import Iterator

from timlet.deploy.c.exports import Export, address, function, in_float_mode, statements, to_the_end
from timlet.deploy.c.program import Program
from timlet.deploy.c.steps import WORD, c_type
from timlet.deploy.c.streaming import COUNTERS, Stream


def stream_exports(program: Program, stream: Stream, name: str) -> Iterator[Export]:
    fields = [f"int32_t {', '.join(COUNTERS)};"]
    if stream.frame:
        fields.append(f"float frame[{stream.frame * stream.channels}];")
    fields += [f"float {state}[{size}];" for state, size in stream.states.items()]
    if stream.row:
        fields.append(f"{c_type(stream.row.dtype)} window[{stream.rows * stream.row.values}];")
    sizes = {"STEP_SIZE": stream.channels, "STREAM_OUTPUTS_SIZE": stream.outputs, "STREAM_HOP": stream.hop}
    if rate := next(iter(program.network.inputs.values())).sample_rate:
        sizes["SAMPLE_RATE"] = round(rate)
    macros = "\n".join(f"#define {name.upper()}_{key} {value}" for key, value in sizes.items())
    body = textwrap.indent("\n".join(fields), "    ")
    comment = f"/* What lasts while a signal arrives: {stream.bytes:,} bytes for each. Leave its fields alone. */"
    yield Export(f"{macros}\n\n{comment}\ntypedef struct {{\n{body}\n}} {name}_stream;")
    yield function(
        "Starts a signal. Outputs come every `hop` steps, rounded down to a multiple of STREAM_HOP.",
        f"void {name}_start({name}_stream *stream, int32_t hop)",
        starting(stream),
    )
    meaning = "for the last window" if stream.row else "for all the steps since the start"
    yield function(
        f"Takes the raw values of one time step. Whenever it gives 1, `outputs` has what `predict` gives {meaning}.",
        f"int {name}_push({name}_stream *stream, const float *step, float *outputs)",
        pushing(program, stream, name),
    )


def starting(stream: Stream) -> str:
    lines = [f"stream->hop = greatest(hop / {stream.hop}, 1);", "stream->steps = stream->rows = 0;"]
    return "\n".join([*lines, *(f"fill(stream->{s}, 0, {WORD * size});" for s, size in stream.states.items())])


def pushing(program: Program, stream: Stream, name: str) -> str:
    step_bytes = WORD * stream.channels
    lines: list[str] = []
    if stream.frame:
        place = f"next_row(stream->frame, &stream->steps, {stream.frame}, {stream.hop}, {step_bytes})"
        lines += f"copy(step, {place}, {step_bytes});", f"if (stream->steps < {stream.frame}) return 0;"
    if stream.front:
        lines.append(f"const float *sample = {'stream->frame' if stream.frame else 'step'};")
    if not stream.row:
        lines.append(in_float_mode(program, statements(program, stream.front)))
        return "\n".join([*lines, "stream->rows = (stream->rows + 1) % stream->hop;", "return !stream->rows;"])
    row = f"next_row(stream->window, &stream->rows, {stream.rows}, stream->hop, {stream.row.bytes})"
    if stream.resume is None:
        lines += f"copy(step, {row}, {step_bytes});", f"if (stream->rows < {stream.rows}) return 0;"
        return "\n".join([*lines, f"{name}_predict(stream->window, outputs);", "return 1;"])
    kind, placed = c_type(stream.row.dtype), program.before[stream.resume]
    whole = f"copy(stream->window, {address(placed, placed.stage.output)}, {placed.stage.output.bytes});"
    rest = textwrap.indent(f"{whole}\n{to_the_end(program, name, stream.resume + 1)}".strip(), "    ")
    front = f"{kind} *row = ({kind} *){row};\n{statements(program, stream.front)}"
    code = f"{front}\nint is_due = stream->rows == {stream.rows};\nif (is_due) {{\n{rest}\n}}"
    return "\n".join([*lines, in_float_mode(program, code), "return is_due;"])
