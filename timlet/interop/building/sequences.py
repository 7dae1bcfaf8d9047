"""Operations on sequences: recurrent layers and embeddings."""

from typing import Any

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.layers.recurrent import Recurrent


def recur(
    x: Tensor, kind: type[Recurrent], weights: Array, recurrent: Array, biases: Array | None, **keys: Any
) -> Tensor:
    """A recurrent layer on (1, length, channels). The arrays have our order of gates, and the direction first.

    `biases` has a row for the input's product and may have one for the recurrent product. They act as their sum,
    except where a reset gate stands between them.
    """
    if x.rank != 3 or recurrent.ndim != 3:
        raise TimletError("it works on other than sequences of vectors")
    units = recurrent.shape[1]
    arrays = {"weights": weights, "recurrent_weights": recurrent}
    if biases is not None:
        arrays["bias"] = biases.sum(axis=1)
        if keys.get("reset_after"):
            arrays["bias"][:, -units:], arrays["candidate_bias"] = biases[:, 0, -units:], biases[:, 1, -units:]
    layer = kind(units, bidirectional=len(recurrent) > 1, bias=biases is not None, **keys)
    return Tensor.of(x.stored().then(layer, arrays=arrays))


def embed(ids: Tensor, table: Array, mask_zero: bool = False) -> Tensor:
    if ids.step.layer or not ids.in_order:
        raise TimletError("its ids are computed, and not an input of the model")
    if np.ndim(table) != 2:
        raise TimletError("its table is no matrix")
    step = ids.step.then(L.Embedding(len(table), table.shape[1], mask_zero), arrays={"weights": table})
    return Tensor.of(step).reshape((*ids.shape, table.shape[1]))
