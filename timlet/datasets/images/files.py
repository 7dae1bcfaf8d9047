"""Image files as samples."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from timlet.codec.encoding import Encodable, Encoding, ImageForm, Resize
from timlet.datasets import cache
from timlet.errors import TimletError
from timlet.support.arrays import Samples
from timlet.support.messages import counted, shape_text
from timlet.support.threads import thread_count

_ENDINGS = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm", ".pnm",
)  # fmt: skip
_MODES: dict[int, Literal["L", "LA", "RGB", "RGBA"]] = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_DECODER_VERSION = 1  # raise it when `decode` gives other bytes, so that no cache is trusted
_IMAGES_TO_JUDGE_BY = 100
_FEW_IMAGES = 16  # these are quicker to decode than to cache
_BYTES_AT_ONCE = 16 << 20


def is_image(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)


@dataclass(frozen=True, repr=False, eq=False)
class ImageFiles(Encodable):
    """Images from the folder or the list `origin`. They are decoded once a network says what size it takes."""

    paths: Sequence[str]
    origin: str
    resize: Resize | None = None

    are_pixels = True

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, chosen: Any) -> "ImageFiles":
        positions = np.atleast_1d(np.arange(len(self))[chosen])
        return replace(self, paths=[self.paths[position] for position in positions], origin=f"part of {self.origin}")

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'image')} in {self.origin}>"

    def place(self, row: int) -> str:
        return self.paths[row]

    def input_shape(self) -> tuple[int, ...]:
        raise TimletError(
            f"{self.origin}: images are fitted to the network, so give it an input_shape, such as [32, 32, 3]"
        )

    def learn(self, known: Encoding, input_shape: tuple[int, ...], rows: NDArray[Any] | None = None) -> Encoding:
        resize = self.resize or (known.image.resize if known.image else "stretch")
        height, width, channels = self._extents(known.image, input_shape)
        deep = known.image.deep if known.image else (rows is not None and self._are_deep()) or None
        return replace(known, image=ImageForm(height, width, _MODES[channels], resize, deep))

    def _are_deep(self) -> bool:
        from timlet.datasets.images.decoding import is_deep  # loads Pillow

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            return any(map(is_deep, self.paths[:: 1 + len(self) // _IMAGES_TO_JUDGE_BY]))

    def encoded(self, encoding: Encoding, input_shape: tuple[int, ...]) -> Samples:
        import PIL

        form = self.learn(encoding, input_shape).image
        assert form
        if len(self) <= _FEW_IMAGES:
            return np.concatenate(list(self._decoded(form)))
        identity = f"{os.path.abspath(self.origin)} {form}"  # noqa: PTH100
        state = f"{cache.state_of(map(os.path.abspath, self.paths))}-{PIL.__version__}-{_DECODER_VERSION}"
        shape = len(self), form.height, form.width, len(form.mode)
        return cache.cached(identity, state, shape, np.float32 if form.deep else np.uint8, lambda: self._decoded(form))

    def _extents(self, known: ImageForm | None, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Height, width and channels. A flat input says too little, so there the first image must fit as it is."""
        from timlet.datasets.images.decoding import upright_size  # loads Pillow

        extents: tuple[int, ...]
        if len(input_shape) == 1:
            height, width = (known.height, known.width) if known else upright_size(self.paths[0])
            extents = (height, width, input_shape[0] // (height * width))
        else:
            extents = (*input_shape, 1)[:3]
        if extents[2] not in _MODES or prod(extents) != prod(input_shape):
            first = f"{self.paths[0]}: at {shape_text(extents[:2])} pixels, " if len(input_shape) == 1 else ""
            raise TimletError(
                f"{first}images can't be fitted to the input_shape {shape_text(input_shape)}; to resize them, "
                "it must be [height, width, channels], with 1 to 4 channels"
            )
        return extents

    def _decoded(self, form: ImageForm) -> Iterator[NDArray[Any]]:
        from timlet.datasets.images.decoding import decode  # loads Pillow

        size = max(1, min(16, _BYTES_AT_ONCE // (thread_count() * form.height * form.width * len(form.mode))))
        return decode_in_parallel(lambda row: decode(self.paths[row], form), len(self), size, "image")


def decode_in_parallel(
    decode: Callable[[int], NDArray[Any]], count: int, task_size: int, noun: str
) -> Iterator[NDArray[Any]]:
    """What `decode` gives for each of so many rows, in order, and stacked a task at a time."""

    def decode_task(rows: range) -> NDArray[Any]:
        return np.stack([decode(row) for row in rows])

    threads = thread_count()
    tasks = [range(count)[start : start + task_size] for start in range(0, count, task_size)]
    with warnings.catch_warnings(), ThreadPoolExecutor(threads) as pool:
        warnings.filterwarnings("ignore", module="PIL")  # about odd metadata, and large photographs
        with cache.progress_bar(count, "Decoding", noun) as bar:
            for start in range(0, len(tasks), 4 * threads):  # a few at a time, to bound the memory
                for decoded in pool.map(decode_task, tasks[start : start + 4 * threads]):
                    yield decoded
                    bar.update(len(decoded))
