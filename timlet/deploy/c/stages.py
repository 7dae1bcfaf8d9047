"""Calls that run as one: a convolution and the layers that take its output in bands, so that it is never whole."""

import textwrap
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from math import lcm
from string import Template
from typing import TypeAlias

import numpy as np

from timlet.deploy import c_text
from timlet.deploy.c.calls import Call
from timlet.deploy.c.steps import Tensor, lead_for, rounded_up
from timlet.deploy.c.weighted import TILE

_LEAST_BAND = 256  # values; with fewer, the calls would cost more than the RAM is worth

Address: TypeAlias = Callable[[Tensor], str]


@dataclass(eq=False)
class Stage:
    """One call, or several that are fused."""

    calls: list[Call]

    @property
    def name(self) -> str:
        return self.calls[0].name

    @property
    def output(self) -> Tensor:
        return self.calls[-1].output

    @property
    def inputs(self) -> list[Tensor]:
        own = {call.output for call in self.calls}
        return list(dict.fromkeys(x for call in self.calls for x in call.inputs.values() if x not in own))

    @cached_property
    def scratch(self) -> Tensor:
        """The kernels' own room."""
        return Tensor(np.dtype(np.int8), max(call.step.scratch for call in self.calls))

    @cached_property
    def band(self) -> Tensor:
        """The room for a band, which is whole tiles and whole rows of a pool."""
        if len(self.calls) == 1:
            return Tensor(self.output.dtype, 0)
        unit = lcm(self._channels, self.calls[-1].step.band or 1)
        if unit < 8 * TILE * self._channels:
            unit = lcm(unit, TILE * self._channels)
        whole = self.calls[0].output
        return Tensor(whole.dtype, min(rounded_up(_LEAST_BAND, unit), whole.values))

    def lead(self, tensor: Tensor) -> int | None:
        """How many bytes before an input the output must start to overwrite it, or None if it can't."""
        first, last = self.calls[0], self.calls[-1].step
        if len(self.calls) == 1:
            if last.in_place and tensor.bytes == self.output.bytes:
                return 0
            return last.lead if [name for name, x in first.inputs.items() if x is tensor] == ["x0"] else None
        if tensor not in first.inputs.values():
            return 0
        assert first.step.first_reads is not None
        starts = np.arange(0, first.output.values, self.band.values)[1:]
        written = starts // (last.band or 1) * last.band_output * self.output.dtype.itemsize
        return lead_for(written, first.step.first_reads[starts // self._channels])

    def code(self, address: Address, stems: Mapping[str, str]) -> str:
        """The statements, each layer's followed by the macro DONE."""
        scratch = address(self.scratch) if self.scratch.values else "0"
        write = self._whole if len(self.calls) == 1 else self._in_bands
        return write(address, partial(_statements, stems=stems, scratch=scratch))

    def _whole(self, address: Address, statements: Callable[..., str]) -> str:
        (call,) = self.calls
        inputs = {name: address(x) for name, x in call.inputs.items()}
        pixels = 0 if call.step.first_reads is None else len(call.step.first_reads)
        values = max((x.values for x in call.inputs.values()), default=0)
        return statements(call, self.output.bytes, address(self.output), **inputs, first=0, count=pixels, values=values)

    def _in_bands(self, address: Address, statements: Callable[..., str]) -> str:
        """A loop in which the first call writes `count` pixels from `first` on, and each other call takes them over."""
        writer, channels, band = self.calls[0], self._channels, address(self.band)
        pixels, pixels_in_band = writer.output.values // channels, self.band.values // channels
        inputs = {name: address(x) for name, x in writer.inputs.items()}
        size = f"count * {channels * self.band.dtype.itemsize}"
        lines = [
            f"int32_t count = least({pixels_in_band}, {pixels} - first);",
            statements(writer, size, band, **inputs, first="first", count="count"),
        ]
        for before, call in pairwise(self.calls):
            inputs = {
                name: band if x is before.output else f"{address(x)} + first * {channels}"
                for name, x in call.inputs.items()
            }
            per_pixel = str(channels)  # the values that it gives for each of the writer's pixels
            if call.step.band != 1:
                per_pixel += f" / {call.step.band} * {call.step.band_output}"
            size = f"count * {per_pixel}"
            if call.output.dtype.itemsize > 1:
                size += f" * {call.output.dtype.itemsize}"
            y = f"{address(self.output)} + first * {per_pixel}" if call is self.calls[-1] else band
            lines.append(statements(call, size, y, **inputs, values=f"count * {channels}"))
        body = textwrap.indent("\n".join(lines), "    ")
        return f"for (int32_t first = 0; first < {pixels}; first += {pixels_in_band}) {{\n{body}\n}}"

    @property
    def _channels(self) -> int:
        first = self.calls[0]
        assert first.step.first_reads is not None
        return first.output.values // len(first.step.first_reads)


def stages_of(calls: Sequence[Call], kept: Collection[Tensor]) -> list[Stage]:
    """Fuse what can be. The `kept` feature maps are read later, and so must be whole."""
    readers = Counter([*kept, *(x for call in calls for x in set(call.inputs.values()))])
    stages, start = [], 0
    while start < len(calls):
        chain = [calls[start]]
        for call in calls[start + 1 :] if chain[0].step.first_reads is not None else ():
            last = chain[-1]
            is_sole_reader = readers[last.output] == 1 and last.output in call.inputs.values()
            if not (call.step.band and is_sole_reader) or last.output.outside or (last.step.band or 1) > 1:
                break
            chain.append(call)
        while len(chain) > 1 and chain[-1].step.band == len(chain[-1].inputs) == 1:  # it works in place anyway
            chain.pop()
        stages.append(Stage(chain))
        start += len(chain)
    return stages


def _statements(call: Call, size: int | str, y: str, *, stems: Mapping[str, str], **names: object) -> str:
    """A call's code with its names filled in. It writes `size` bytes at `y`."""
    code = Template(call.step.code).substitute(names, y=y)
    return f"{code}\nDONE({c_text.string(stems[call.name])}, {y}, {size});"
