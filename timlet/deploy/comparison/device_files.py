"""Read a device's folder: `<layer>.bin`, `<layer>.npy`, or the traces of the TIDL API and of edgeai-tidl-tools."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from timlet.codec.samples import squeezed
from timlet.deploy.comparison.explaining import QUANTISATION_NOISE, relative_error
from timlet.deploy.comparison.steps import Step
from timlet.deploy.values import energy
from timlet.errors import TimletError, at
from timlet.io.layer_files import TIDL_NAME, file_stems, tidl_name
from timlet.layers.base import Shape
from timlet.network.editor import Array
from timlet.support.mapped_files import NpyHeader
from timlet.support.messages import counted, shape_text

# Releases differ in the axes before the width: the channels, the batch before them, and then two more between these.
_EDGEAI_NAME = re.compile(
    r"(?:subgraph_(?P<subgraph>[0-9]+)_|(?<![0-9]))(?P<buffer>[0-9]{4})(?P<axes>(?:_[0-9]{4,9}){1,4})"
    r"_(?P<width>[0-9]{5,9})x(?P<height>[0-9]{5,9})(?:\.y|_float\.bin)$",
    re.IGNORECASE,
)
_NEEDS_A_ZERO_POINT = 0.03  # the relative error from which a scale alone is in doubt
_ON_GRID = 1e-3  # in steps
_INFO_LINE = re.compile(rb"\b(\w+)\s*:\s*(-?[0-9]{1,12})\b")


@dataclass(frozen=True)
class Trace:
    """A trace file of TIDL's, with one sample's shape. The TIDL API's names give no channels and no `dtype`."""

    path: Path
    subgraph: int
    buffer: int
    shape: Shape
    dtype: str | None = None

    def has_shape(self, shape: Shape) -> bool:
        """Whether it could be a feature map of this shape, which is channels last."""
        if self.dtype:
            return self.is_planar(shape) or squeezed(self.shape) == squeezed(shape)
        return tidl_name(0, (*self.shape, 1)) == tidl_name(0, shape) or (len(shape) == 1 and self.shape == (1, 1))

    def is_planar(self, shape: Shape) -> bool:
        return not self.dtype or squeezed(self.shape) == squeezed((shape[-1], *shape[:-1]))


@dataclass(frozen=True)
class Reading:
    """A file's values in real units. `device_step` is set where the device has integers but the network has floats."""

    path: Path
    values: Array
    device_step: float = 0.0


class DeviceFolder:
    """A device's files, matched to layers in `readings`. `maps` is what each layer should give, as stored."""

    def __init__(self, folder: Path, steps: Mapping[str, Step], maps: Mapping[str, Array]) -> None:
        self._steps, self._maps = steps, maps
        self.readings: dict[str, Reading] = {}
        self.ignored: list[str] = []
        stems = file_stems(steps)
        by_stem = {name.lower(): name for name in reversed(list(steps))} | {s.lower(): n for n, s in stems.items()}
        with at(folder):
            files = sorted(path for path in folder.iterdir() if path.is_file())
        traces = []
        for path in files:
            if path.suffix.lower() in (".bin", ".npy") and (name := by_stem.get(path.stem.lower())):
                self._add(name, path)
            elif trace := _trace_at(path):
                traces.append(trace)
            elif path.suffix.lower() in (".bin", ".npy") and not path.name.startswith("."):
                self.ignored.append(path.name)
        self._add_traces(_in_order(traces))
        if not self.readings:
            examples = ", ".join(f"{stem}.bin" for stem in list(stems.values())[:3])
            raise TimletError(f"{folder}: no file here is named after a layer of the dump, such as {examples}")

    def _add(self, name: str, path: Path, trace: Trace | None = None) -> None:
        with at(path):
            values = self._values(name, path, trace)
            if self._steps[name].is_input and values.dtype.kind != "f":  # to a device, the integers are the input
                name = next((s.name for s in self._steps.values() if s.format and s.sources == (name,)), name)
            reading = self._reading(name, path, values)
            if (other := self.readings.get(name)) and not np.array_equal(other.values, reading.values, equal_nan=True):
                raise TimletError(f"{other.path.name} is also for the layer {name}, and holds other values")
        self.readings[name] = reading

    def _add_traces(self, traces: list[Trace]) -> None:
        """Buffers count from the input. Where TIDL merged layers, each file goes to the later layer most like it."""
        names = list(self._steps)
        fitting = {trace: [name for name in names if self._fits(name, trace)] for trace in traces}
        in_place = all(not t.subgraph and t.buffer < len(names) and names[t.buffer] in fitting[t] for t in traces)
        position = -1
        for trace in traces:
            with at(trace.path):
                errors = {
                    name: relative_error(*self._beside_expected(name, trace))
                    for name in ([names[trace.buffer]] if in_place else fitting[trace])
                    if names.index(name) > position or (trace.dtype and name == names[0] and position == 0)
                }
            if position == 0 and errors.get(names[0], 0) > QUANTISATION_NOISE:
                del errors[names[0]]
            name = min(errors, key=lambda name: min(errors[name], 0.5), default="")  # of those unlike it, the first
            # TIDL traces the input again once it has converted it, and a later subgraph starts from an earlier output.
            if not name or names.index(name) == position or (trace.subgraph and not trace.buffer and position >= 0):
                self.ignored.append(trace.path.name)
                continue
            position = names.index(name)
            self._add(name, trace.path, trace)
        self._allow_for_bytes({trace.path for trace in traces if trace.dtype == "<f4"})

    def _allow_for_bytes(self, floats: set[Path]) -> None:
        """TIDL's floats are mostly its integers times a scale. If one file shows that, all have their noise."""
        readings = {name: r for name, r in self.readings.items() if r.path in floats and not self._steps[name].format}
        if any(_byte_step(r.values) and not _byte_step(self._maps[name]) for name, r in readings.items()):
            for name, reading in readings.items():
                step = _byte_step(reading.values) or float(np.abs(self._maps[name]).max()) / 127
                self.readings[name] = replace(reading, device_step=step)

    def _fits(self, name: str, trace: Trace) -> bool:
        expected = self._maps[name]
        is_int8_network = any(step.format for step in self._steps.values())
        is_dequantised = is_int8_network and expected.dtype.kind == "f" and not self._steps[name].is_input
        widths = [np.dtype(trace.dtype).itemsize] if trace.dtype else [1, 4]
        return trace.has_shape(expected.shape[1:]) and any(
            _holds_samples(trace.path.stat().st_size, width, expected)
            for width in widths
            if width == 4 or not is_dequantised
        )

    def _beside_expected(self, name: str, trace: Trace) -> tuple[Array, Array]:
        values = self._reading(name, trace.path, self._values(name, trace.path, trace)).values
        return values, self._steps[name].real(self._maps[name][: len(values)])

    def _values(self, name: str, path: Path, trace: Trace | None) -> Array:
        expected = self._maps[name]
        if trace and trace.dtype:
            values = np.fromfile(path, trace.dtype)
        elif path.suffix.lower() == ".npy":
            values = _read_npy(path, expected)
        else:
            values = _read_raw(path, expected, self._steps[name])
        if trace and trace.is_planar(expected.shape[1:]):
            return np.moveaxis(values.reshape(-1, expected.shape[-1], *expected.shape[1:-1]), 1, -1)
        return values.reshape(-1, *expected.shape[1:])

    def _reading(self, name: str, path: Path, values: Array) -> Reading:
        """Where a file can be read in several ways, the one whose values come closest, in whatever order."""
        step = self._steps[name]
        expected, as_floats = step.real(self._maps[name][: len(values)]), values.astype(np.float32)
        if step.format or step.bits:
            may_be_real = values.dtype.kind == "f" and not step.bits
            ways = [Reading(path, step.real(values)), *[Reading(path, as_floats)] * may_be_real]
        elif values.dtype.kind == "f":
            ways = [Reading(path, as_floats, 0 if _grid(expected) else _grid(as_floats))]
            if step.is_input and path.name.lower().endswith("_float.bin"):  # an exported graph scales its own input
                ways.append(Reading(path, step(as_floats)))
        else:
            info = _info(path)
            data_q = max(info.get(b"dataq", 0), 0)
            ways = [] if data_q else [Reading(path, as_floats)]
            for integers in _signed_or_not(values, info) if path.suffix.lower() != ".npy" else [values]:
                scale = _scale(data_q, integers, expected)
                ways.append(Reading(path, integers * np.float32(scale), scale))
                if step.is_input:
                    ways.append(Reading(path, step(integers.astype(np.float32))))
        ordered = np.sort(expected, None)

        def distance(way: Reading) -> float:
            return relative_error(np.sort(way.values, None), ordered)

        best = min(ways, key=distance)
        is_fitted = best.device_step and values.dtype == np.int8 and not _info(path)
        if is_fitted and distance(best) > _NEEDS_A_ZERO_POINT:
            affine = _with_zero_point(path, as_floats, expected)
            return affine if distance(affine) < distance(best) / 3 else best
        return best


def _with_zero_point(path: Path, integers: Array, expected: Array) -> Reading:
    """The integers with the scale and the zero point that give them the expected mean and spread."""
    scale = float(expected.std() / (integers.std() or 1))
    return Reading(path, (integers - integers.mean()) * np.float32(scale) + expected.mean(), scale)


def _grid(values: Array) -> float:
    """The step of the 8-bit Q format that these floats came from, or 0. A few levels are no sign of one."""
    levels = np.unique(values)
    if not 8 <= len(levels) <= 256 or not np.isfinite(levels).all():
        return 0.0
    steps = np.ldexp(1.0, np.frexp(np.abs(levels).max())[1] - np.arange(4, 9))
    return next((float(step) for step in steps if not (levels % step).any()), 0.0)


def _signed_or_not(values: Array, info: Mapping[bytes, int]) -> list[Array]:
    if b"minvalue" not in info:
        return [values, values.view(f"<u{values.itemsize}")]
    return [values if info[b"minvalue"] < 0 else values.view(np.uint8)]


def _scale(data_q: int, integers: Array, expected: Array) -> float:
    """A dataQ counts fraction bits, or is a factor with 8 of them, or a plain one. With none, the scale is fitted."""
    fitted: float = (energy(expected) / (energy(integers) or 1)) ** 0.5
    if data_q:
        return min(256 / data_q, 1 / data_q, 2.0 ** -min(data_q, 60), key=lambda scale: abs(np.log(fitted / scale)))
    return fitted


def _info(path: Path) -> dict[bytes, int]:
    """The numbers in TIDL's .info file, by their names in lower case."""
    if not (info := path.with_suffix(".info")).is_file():
        return {}
    with info.open("rb") as file:
        return {name: int(value) for name, value in _INFO_LINE.findall(file.read(4096).lower())}


def _holds_samples(count: int, width: int, expected: Array) -> bool:
    samples, spare = divmod(count, width * expected[0].size)
    return not spare and 1 <= samples <= len(expected)


def _mismatch(found: str, expected: Array) -> TimletError:
    one = f"{shape_text(expected.shape[1:])} = {expected[0].size:,} values"
    return TimletError(
        f"it has {found}, but the layer gives {one} for each of the dump's {counted(len(expected), 'sample')}"
    )


def _read_npy(path: Path, expected: Array) -> Array:
    with path.open("rb") as file:
        try:
            header = NpyHeader.of(file)
        except (ValueError, EOFError, SyntaxError) as error:
            raise TimletError(f"this is no sound .npy file of numbers ({error})") from error
        if header.dtype.kind not in "iuf":
            raise TimletError(f"it holds {header.dtype}, not real numbers")
        if not _holds_samples(prod(header.shape), 1, expected):
            raise _mismatch(f"{shape_text(header.shape)} values", expected)
        return np.asarray(header.values(file, path))


def _read_raw(path: Path, expected: Array, step: Step) -> Array:
    """Bytes, or little-endian float32. Where the size allows both, integers seldom look like floats of a usual size."""
    size = path.stat().st_size
    may_be_bytes, may_be_floats = (_holds_samples(size, width, expected) for width in (1, 4))
    if not may_be_bytes and not may_be_floats:
        raise _mismatch(counted(size, "byte"), expected)
    content = np.fromfile(path, np.uint8 if expected.dtype == np.uint8 else np.int8)
    if may_be_floats and (may_be_bytes or expected.dtype.kind != "f"):
        sizes = np.abs(floats := content.view("<f4"))[(floats != 0) & (content.view("<u4") << 1 != 0xFF800000)]
        may_be_floats = ((sizes > 1e-12) & (sizes < 1e12)).mean() > 0.9 if sizes.size else expected.dtype.kind == "f"
        may_be_floats = may_be_floats or (expected.dtype.kind == "f" and size == expected.nbytes)
        if may_be_floats and may_be_bytes and step.format:
            may_be_floats = _stand_for_int8(floats, expected, step)
    if not may_be_bytes and not may_be_floats:
        raise _mismatch(f"integers for {counted(size // expected[0].size, 'sample')}", expected)
    return content.view("<f4") if may_be_floats else content


def _stand_for_int8(floats: Array, expected: Array, step: Step) -> bool:
    """A small layer's bytes can pass for floats by chance. Real ones have few digits, or lie near what is expected."""
    steps = np.sort(expected.ravel()[: len(floats)])
    errors = [relative_error(np.sort(floats), values) for values in (steps, step.real(steps))]
    return min(errors) < 0.5 or not (floats.view("<u4") & 0xFFFF).any()


def _trace_at(path: Path) -> Trace | None:
    if match := TIDL_NAME.search(path.name):
        return Trace(path, 0, int(match["buffer"]), (int(match["height"]), int(match["width"])))
    if path.name.startswith(".") or not (match := _EDGEAI_NAME.search(path.name)):
        return None
    axes = [int(extent) for extent in match["axes"].split("_")[1:]]
    shape = (*(axes[1:] or axes), int(match["height"]), int(match["width"]))
    values = prod(axes) * prod(shape[-2:])
    dtype = "<f4" if path.suffix.lower() == ".bin" else "<i2" if path.stat().st_size == 2 * values else "i1"
    return Trace(path, int(match["subgraph"] or 0), int(match["buffer"]), shape, dtype)


def _in_order(traces: list[Trace]) -> list[Trace]:
    """The traces in the order of execution. Of a buffer's two files, the floats are used, since they have its scale."""
    floats = {(trace.subgraph, trace.buffer) for trace in traces if trace.dtype == "<f4"}
    kept = [trace for trace in traces if trace.dtype == "<f4" or (trace.subgraph, trace.buffer) not in floats]
    return sorted(kept, key=lambda trace: (trace.subgraph, trace.buffer))


def _byte_step(values: Array) -> float:
    """The step of the 8-bit integers, of any scale, that these floats came from, or 0. A few levels prove nothing."""
    levels = np.unique(values).astype(np.float64)
    if not 8 <= len(levels) <= 256 or not np.isfinite(levels).all():
        return 0.0
    steps = np.ptp(levels) / np.arange(1, 256)
    counts = (levels - levels[0]) / steps[:, None]
    return float(next(iter(steps[np.abs(counts - np.rint(counts)).max(1) < _ON_GRID]), 0))
