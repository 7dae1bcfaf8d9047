"""Mask files as a segmenter's labels."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from timlet.codec.encoding import Encoding, ImageForm
from timlet.codec.samples import Input
from timlet.codec.targets.classes import Choice
from timlet.codec.targets.masks import PADDING, FittedMasks, Legend, Masks
from timlet.datasets import cache
from timlet.datasets.images import ImageFiles
from timlet.datasets.images.files import decode_in_parallel
from timlet.errors import TimletError
from timlet.support.arrays import Samples
from timlet.support.messages import counted

_DECODER_VERSION = 2  # raise it when `decode` gives other codes, so that no cache is trusted
_FEW_MASKS = 16  # these are quicker to decode than to cache
_MOST_SHADES = 4096  # a colour may have another slot in each file's palette


class _Fitting(NamedTuple):
    """The `form` of the images, the `size` of the output, and whether that has two classes."""

    form: ImageForm
    size: tuple[int, int]
    is_binary: bool


@dataclass(frozen=True, repr=False, eq=False)
class MaskFiles(Masks):
    """A mask for each of the `images`. They are decoded once a network says what size it gives."""

    paths: Sequence[str]
    images: ImageFiles
    legend: Legend
    origin: str
    _fitted: dict[Any, FittedMasks] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, chosen: Any) -> Self:
        positions = np.atleast_1d(np.arange(len(self))[chosen])
        return replace(self, paths=[self.paths[position] for position in positions], images=self.images[chosen])

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'mask')} in {self.origin}>"

    def _fit(self, source: Input, target: Choice) -> FittedMasks:
        form = self.images.learn(source.encoding or Encoding(), source.shape).image
        assert form
        how = _Fitting(form, (target.shape[0], target.shape[1]), target.count == 2)
        files = map(os.path.abspath, (*self.paths, *self.images.paths))
        if (key := (how, state := cache.state_of(files))) not in self._fitted:
            codes = self._codes(how, state)
            self._fitted[key] = FittedMasks(codes, self._shades_in(codes), self.legend)
        return self._fitted[key]

    def _codes(self, how: _Fitting, state: str) -> Samples:
        import PIL

        if len(self) <= _FEW_MASKS:
            return np.concatenate(list(self._decoded(how)))
        identity = f"masks {os.path.abspath(self.images.origin)} {how}"  # noqa: PTH100
        state = f"{state}-{PIL.__version__}-{_DECODER_VERSION}"
        return cache.cached(identity, state, (len(self), *how.size), np.int64, lambda: self._decoded(how))

    def _decoded(self, how: _Fitting) -> Iterator[NDArray[np.int64]]:
        from timlet.datasets.masks.decoding import decode  # loads Pillow

        return decode_in_parallel(
            lambda row: decode(self.paths[row], self.images.paths[row], *how), len(self), 2, "mask"
        )

    def _shades_in(self, codes: Samples) -> dict[int, str]:
        shades: dict[int, str] = {}
        for row, path in enumerate(self.paths):
            for code in np.unique(codes[row]).tolist():
                shades.setdefault(code, path)
            if len(shades) > _MOST_SHADES:
                raise TimletError(
                    f"{path}: with this, the masks have over {_MOST_SHADES:,} colours; is it a photograph?"
                )
        shades.pop(PADDING, None)
        return shades
