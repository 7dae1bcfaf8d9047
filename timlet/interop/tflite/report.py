"""What an export tells its user: the file's inputs, outputs and operators, and what firmware must do besides."""

from dataclasses import dataclass

from timlet.interop.tflite.file import FileTensor, Model
from timlet.network import Network
from timlet.support.messages import shape_text


@dataclass(frozen=True)
class End:
    """An input or an output of the file. In int8, real = (q - zero_point) * scale."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None
    zero_point: int | None

    def __str__(self) -> str:
        zero_point = self.zero_point or 0
        steps = f"q {'+' if zero_point < 0 else '-'} {abs(zero_point)}"
        format = "" if self.scale is None else f", real = ({steps}) * {self.scale:.9g}"
        return f"{self.name}, {shape_text(self.shape)} {self.dtype}{format}"


@dataclass(frozen=True)
class TFLiteFile:
    """What firmware needs to know of the file. Its resolver must have the `operators`."""

    bytes: int
    inputs: list[End]
    outputs: list[End]
    operators: list[str]
    notes: list[str]

    def __str__(self) -> str:
        ends = [*(f"input:  {end}" for end in self.inputs), *(f"output: {end}" for end in self.outputs)]
        return "\n".join([*ends, f"{self.bytes:,} bytes, with the operators {', '.join(self.operators)}", *self.notes])


def report_on(network: Network, model: Model, size: int) -> TFLiteFile:
    operators = sorted({operator.kind for operator in model.operators})
    return TFLiteFile(size, _ends(model.inputs), _ends(model.outputs), operators, _notes(network, model))


def _notes(network: Network, model: Model) -> list[str]:
    thresholds = {name: network.storage.threshold(name).item() for name in network.codec.threshold_rules}
    rules = dict.fromkeys(thresholds, "says yes above a probability of")
    rules |= dict.fromkeys(network.codec.detectors, "takes a sample for an anomaly if its score is above")
    notes = [f"{name} {rules[name]} {value:.6g}." for name, value in thresholds.items()]
    if any(tensor.dtype == "int8" for operator in model.operators for tensor in operator.outputs):
        floats = [name for name, end in (*model.inputs.items(), *model.outputs.items()) if end.dtype == "float32"]
        if floats:
            notes.append(
                f"For {', '.join(floats)}, the file works in float32: one int8 format would not hold the values."
            )
    columns = [column for each in network.inputs.values() if each.encoding for column in each.encoding.columns or ()]
    if any(column.categories for column in columns if column.role == "input"):
        notes.append("It takes a 0 or 1 for each category of a text column, in the order that level1.toml lists them.")
    return notes


def _ends(tensors: dict[str, FileTensor]) -> list[End]:
    ends = []
    for name, tensor in tensors.items():
        format = (float(tensor.scales[0]), int(tensor.zero_points[0])) if len(tensor.scales) else (None, None)
        ends.append(End(name, tensor.shape, tensor.dtype, *format))
    return ends
