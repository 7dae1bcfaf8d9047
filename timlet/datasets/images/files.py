"""Image files as samples. They are decoded once a network says what size and colours it takes."""

import os
import warnings
from collections.abc import Iterator, Sequence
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
_FEW_IMAGES = 16  # these are quicker to decode than to cache
_BYTES_AT_ONCE = 16 << 20


def is_image(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)


@dataclass(frozen=True, repr=False, eq=False)
class ImageFiles(Encodable):
    """`origin` is the folder or the list that they come from."""

    paths: Sequence[str]
    origin: str
    resize: Resize | None = None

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
        return replace(known, image=ImageForm(height, width, _MODES[channels], resize))

    def encoded(self, encoding: Encoding, input_shape: tuple[int, ...]) -> Samples:
        import PIL

        form = self.learn(encoding, input_shape).image
        assert form
        if len(self) <= _FEW_IMAGES:
            return np.concatenate(list(self._decoded(form)))
        identity = f"{os.path.abspath(self.origin)} {form}"  # noqa: PTH100
        state = f"{cache.state_of(map(os.path.abspath, self.paths))}-{PIL.__version__}-{_DECODER_VERSION}"
        shape = len(self), form.height, form.width, len(form.mode)
        return cache.cached(identity, state, shape, np.uint8, lambda: self._decoded(form))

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

    def _decoded(self, form: ImageForm) -> Iterator[NDArray[np.uint8]]:
        from timlet.datasets.images.decoding import decode  # loads Pillow

        def decode_all(paths: Sequence[str]) -> NDArray[np.uint8]:
            return np.stack([decode(path, form) for path in paths])

        threads = thread_count()
        size = max(1, min(16, _BYTES_AT_ONCE // (threads * form.height * form.width * len(form.mode))))
        tasks = [self.paths[start : start + size] for start in range(0, len(self), size)]
        with warnings.catch_warnings(), ThreadPoolExecutor(threads) as pool:
            warnings.filterwarnings("ignore", module="PIL")  # about odd metadata, and large photographs
            with cache.progress_bar(len(self), "Decoding", "image") as bar:
                for start in range(0, len(tasks), 4 * threads):  # a few at a time, to bound the memory
                    for images in pool.map(decode_all, tasks[start : start + 4 * threads]):
                        yield images
                        bar.update(len(images))
