"""Find the chains of operators that stand for one layer, and put one operator in their place."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tflite

from timlet.interop.building.steps import Array
from timlet.interop.tflite.file import FileTensor, Operator


class _NoMatchError(Exception):
    pass


def with_chains_joined(operators: Sequence[Operator]) -> list[Operator]:
    """Each chain's last operator is replaced. The others stay, for whatever else reads them."""
    finder = _Finder(operators)
    return [finder.joined(operator) for operator in operators]


def _require(condition: object) -> None:
    if not condition:
        raise _NoMatchError


def _values(tensor: FileTensor) -> Array:
    if tensor.values is None:
        raise _NoMatchError
    return tensor.values


class _Finder:
    def __init__(self, operators: Sequence[Operator]) -> None:
        self._makers = {output: operator for operator in operators for output in operator.outputs}

    def joined(self, last: Operator) -> Operator:
        chains = {
            "GATHER": self._table,
            "MUL": self._norm,
            "QUANTIZE": self._int8_norm,
            "MAX_POOL_2D": self._padded_pool,
        }
        try:
            return chains[last.kind](last.outputs[0]) if last.kind in chains and last.outputs else last
        except _NoMatchError:
            return last

    def _operands(self, y: FileTensor, kind: str, count: int = 2) -> list[FileTensor]:
        """Of the operator that gives y, which must be of this kind and have no activation."""
        maker = self._makers.get(y)
        if not maker or maker.kind != kind or maker.options.get("FusedActivationFunction"):
            raise _NoMatchError
        operands = [x for x in maker.inputs if x]
        _require(len(operands) == len(maker.inputs) == count)
        return operands

    def _table(self, y: FileTensor) -> Operator:
        """table[int32(x) + 128]"""
        table, places = self._operands(y, "GATHER")
        wide, offset = self._operands(places, "ADD")
        (x,) = self._operands(wide, "CAST", 1)
        _require(_values(table).shape == (256,) and _values(offset).tolist() == [128])
        _require(x.dtype == table.dtype == "int8" and wide.dtype == "int32")
        return Operator("TABLE", [x, table], [y])

    def _averaged(self, mean: FileTensor) -> FileTensor:
        """The tensor of which this is the mean along the last axis."""
        x, axes = self._operands(mean, "MEAN")
        _require(_values(axes).ravel().tolist() in ([-1], [len(x.shape) - 1]) and mean.shape == (*x.shape[:-1], 1))
        return x

    def _norm(self, y: FileTensor) -> Operator:
        """(x - mean) * rsqrt(variance + epsilon)"""
        centred, factor = self._operands(y, "MUL")
        x, mean = self._operands(centred, "SUB")
        variance, epsilon = self._operands(self._operands(factor, "RSQRT", 1)[0], "ADD")
        _require(self._averaged(mean) is x and self._operands(self._averaged(variance), "MUL") == [centred, centred])
        _require(y.dtype == "float32" and _values(epsilon).size == 1)
        return Operator("LAYER_NORM", [x], [y], options={"Epsilon": _values(epsilon).item()})

    def _int8_norm(self, y: FileTensor) -> Operator:
        scaled, beta = self._operands(self._operands(y, "QUANTIZE", 1)[0], "ADD")
        normalised, gamma = self._operands(scaled, "MUL")
        _require(_values(gamma).shape == _values(beta).shape == y.shape[-1:])
        norm = self._norm(normalised)
        assert norm.inputs[0]
        return replace(norm, inputs=[*self._operands(norm.inputs[0], "DEQUANTIZE", 1), gamma, beta], outputs=[y])

    def _padded_pool(self, y: FileTensor) -> Operator:
        """Pads of the lowest value never win, so they are the pool's own."""
        (padded,) = self._operands(y, "MAX_POOL_2D", 1)
        x, amounts, filler = self._operands(padded, "PADV2", 3)
        pool, pads, lowest = self._makers[y], _values(amounts), -128 if x.dtype == "int8" else np.finfo(np.float32).min
        _require(pool.options.get("Padding") == tflite.Padding.VALID and (_values(filler) <= lowest).all())
        _require(pads.shape == (4, 2) and pads.min() >= 0 and not pads[[0, 3]].any())
        return replace(pool, inputs=[x], options=pool.options | {"Pads": list(map(tuple, pads[1:3].tolist()))})
