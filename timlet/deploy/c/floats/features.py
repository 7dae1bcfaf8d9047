"""The step of a feature layer: spectra, mel bands or cepstral coefficients."""

from typing import Any

import numpy as np

from timlet.deploy.c import ends
from timlet.deploy.c.floats.norms import inverse_std
from timlet.deploy.c.steps import WORD, Step, Use
from timlet.kernels.operands import Mixing
from timlet.layers.features import EPSILON


def features(use: Use) -> Step:
    """If it is all that reads an input, it scales that too, and so the signal needs no room in the arena."""
    layer, bank, (frames, bins, channels) = use.layer, use.network.storage.filterbanks[use.name], use.output
    half, bands = len(bank.order), len(bank.mel.weights) if bank.mel else 0
    tables = [use.array(slot, getattr(bank, slot), np.float32) for slot in ("window", "cos", "sin")]
    mixings = _mixing(use, "mel", bank.mel), _mixing(use, "dct", bank.dct)
    norm = use.floats("means", use.arrays["mean"]), use.floats("factors", inverse_std(use.arrays["variance"], EPSILON))
    fields = use.struct("Features", layer.frame, bank.hop, channels, half, *tables, *mixings, float(bank.floor), *norm)
    first, second = max(2 * half, bands), max(half + 1, bins)
    code = f"take_features({fields}, {ends.input_scaling(use)}, $x0, $y, {frames}, $scratch, {first});"
    mixed = sum(6 * np.diff(each.spans).sum() + 12 * len(each.spans) for each in (bank.mel, bank.dct) if each)
    per_frame = half * (135 + 13 * (half.bit_length() - 1)) + mixed + 50 * (bands or bins) + 12 * bins
    return Step(code, ["take_features"], frames * channels * per_frame, WORD * (first + second))


def _mixing(use: Use, slot: str, mixing: Mixing | None) -> tuple[Any, ...]:
    if mixing is None:
        return 0, 0, 0
    rows = [row[start:end] for row, (start, end) in zip(*mixing, strict=True)]
    weights = use.array(slot, np.concatenate([*rows, [0]]), np.float32)  # C has no empty arrays
    return len(rows), use.array(f"{slot}_spans", mixing.spans, np.uint16), weights
