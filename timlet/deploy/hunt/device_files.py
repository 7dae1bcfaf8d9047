"""Read a device's folder: `<layer>.bin`, `<layer>.npy`, or TIDL's `trace_dump` files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from timlet.deploy.draft import Array
from timlet.deploy.formats import energy
from timlet.deploy.hunt.explaining import relative_error
from timlet.deploy.hunt.steps import Step
from timlet.errors import TimletError, at
from timlet.io.layer_files import TIDL_NAME, file_stems, tidl_name
from timlet.messages import counted, shape_text
from timlet.network.graph import INPUT

_INFO_LINE = re.compile(rb"\b(\w+)\s*:\s*(-?[0-9]{1,12})\b")


@dataclass(frozen=True)
class Reading:
    """A file's values in real units. `device_step` is set where the device has integers but the network has floats."""

    path: Path
    values: Array
    device_step: float = 0.0


class DeviceFolder:
    """`maps` is what each layer should give, as stored. `readings` has the files that were found, by layer."""

    def __init__(self, folder: Path, steps: Mapping[str, Step], maps: Mapping[str, Array]) -> None:
        self._steps, self._maps = steps, maps
        self.readings: dict[str, Reading] = {}
        self.ignored: list[str] = []
        stems = file_stems(steps)
        by_stem = {name.lower(): name for name in reversed(list(steps))} | {s.lower(): n for n, s in stems.items()}
        with at(folder):
            files = sorted(path for path in folder.iterdir() if path.is_file())
        traces = {}
        for path in files:
            if path.suffix.lower() in (".bin", ".npy") and (name := by_stem.get(path.stem.lower())):
                self._add(name, path)
            elif match := TIDL_NAME.search(path.name):
                traces[path] = int(match["buffer"]), f"_{int(match['width'])}x{int(match['height'])}.bin"
            elif path.suffix.lower() in (".bin", ".npy") and not path.name.startswith("."):
                self.ignored.append(path.name)
        self._add_traces(dict(sorted(traces.items(), key=lambda item: item[1])))
        if not self.readings:
            examples = ", ".join(f"{stem}.bin" for stem in list(stems.values())[:3])
            raise TimletError(f"{folder}: no file here is named after a layer of the dump, such as {examples}")

    def _add(self, name: str, path: Path, is_planar: bool = False) -> None:
        with at(path):
            values = self._values(name, path, is_planar)
            if name == INPUT and values.dtype.kind != "f" and len(steps := list(self._steps.values())) > 1:
                name = steps[1].name if steps[1].format else name  # to a device, the integers are the input
            reading = self._reading(name, path, values)
            if (other := self.readings.get(name)) and not np.array_equal(other.values, reading.values, equal_nan=True):
                raise TimletError(f"{other.path.name} is also for the layer {name}, and holds other values")
        self.readings[name] = reading

    def _add_traces(self, traces: Mapping[Path, tuple[int, str]]) -> None:
        """Buffers count from the input. Where TIDL merged layers, each file goes to the later layer most like it."""
        names = list(self._steps)
        fitting = {path: [name for name in names if self._fits(name, path, size)] for path, (_, size) in traces.items()}
        in_place = all(number < len(names) and names[number] in fitting[path] for path, (number, _) in traces.items())
        position = -1
        for path, (number, _) in traces.items():
            with at(path):
                errors = {
                    name: relative_error(*self._beside_expected(name, path))
                    for name in ([names[number]] if in_place else fitting[path])
                    if names.index(name) > position
                }
            if not errors:
                self.ignored.append(path.name)
                continue
            name = min(errors, key=lambda name: min(errors[name], 0.5))  # of those unlike it, the first
            position = names.index(name)
            self._add(name, path, is_planar=True)

    def _fits(self, name: str, path: Path, size: str) -> bool:
        expected = self._maps[name]
        sizes = {tidl_name(0, expected.shape[1:])[len("trace_dump_0") :], "_1x1.bin" if expected.ndim == 2 else ""}
        is_dequantised = name != INPUT and expected.dtype.kind == "f" and any(s.format for s in self._steps.values())
        widths = (4,) if is_dequantised else (1, 4)
        return size in sizes and any(_holds_samples(path.stat().st_size, width, expected) for width in widths)

    def _beside_expected(self, name: str, path: Path) -> tuple[Array, Array]:
        values = self._reading(name, path, self._values(name, path, is_planar=True)).values
        return values, self._steps[name].real(self._maps[name][: len(values)])

    def _values(self, name: str, path: Path, is_planar: bool) -> Array:
        expected = self._maps[name]
        is_npy = path.suffix.lower() == ".npy"
        values = _read_npy(path, expected) if is_npy else _read_raw(path, expected, self._steps[name])
        if is_planar:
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
        else:
            info = _info(path)
            data_q = max(info.get(b"dataq", 0), 0)
            ways = [] if data_q else [Reading(path, as_floats)]
            for integers in _signed_or_not(values, info) if path.suffix.lower() == ".bin" else [values]:
                scale = _scale(data_q, integers, expected)
                ways.append(Reading(path, integers * np.float32(scale), scale))
                if name == INPUT:
                    ways.append(Reading(path, step(integers.astype(np.float32))))
        ordered = np.sort(expected, None)
        return min(ways, key=lambda way: relative_error(np.sort(way.values, None), ordered))


def _grid(values: Array) -> float:
    """The step of the 8-bit Q format that these floats came from, or 0. A few levels are no sign of one."""
    levels = np.unique(values)
    if not 8 <= len(levels) <= 256 or not np.isfinite(levels).all():
        return 0.0
    steps = np.ldexp(1.0, np.frexp(np.abs(levels).max())[1] - np.arange(4, 9))
    return next((float(step) for step in steps if not (levels % step).any()), 0.0)


def _signed_or_not(values: Array, info: Mapping[bytes, int]) -> list[Array]:
    if b"minvalue" not in info:
        return [values, values.view(np.uint8)]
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
    try:
        values = np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError, SyntaxError) as error:
        raise TimletError(f"this is no sound .npy file of numbers ({error})") from error
    if values.dtype.kind not in "iuf":
        raise TimletError(f"it holds {values.dtype}, not real numbers")
    if not _holds_samples(values.size, 1, expected):
        raise _mismatch(f"{shape_text(values.shape)} values", expected)
    return np.array(values)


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
