"""Images with their masks, as a data set for a segmenter."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from timlet.codec.classes import Choice
from timlet.codec.dataset import SPLITS, Dataset, DataSettings, Split
from timlet.codec.encoding import Encoding, ImageForm
from timlet.codec.masks import PADDING, FittedMasks, Legend, Masks
from timlet.codec.samples import Input
from timlet.datasets import cache
from timlet.datasets.images import ImageFiles, images_under
from timlet.datasets.mask_layout import Entry, entries_among, listed_splits, masks_by_image, may_be_mask
from timlet.datasets.mask_legends import legend_in
from timlet.errors import TimletError
from timlet.support.arrays import Samples
from timlet.support.messages import counted, say
from timlet.support.threads import thread_count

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
        from timlet.datasets.mask_decoding import decode  # loads Pillow

        def decode_one(row: int) -> NDArray[np.int64]:
            return decode(self.paths[row], self.images.paths[row], *how)

        threads = thread_count()
        with ThreadPoolExecutor(threads) as pool, cache.progress_bar(len(self), "Decoding", "mask") as bar:
            for start in range(0, len(self), 8 * threads):  # a few at a time, to bound the memory
                rows = range(start, min(start + 8 * threads, len(self)))
                yield np.stack(list(pool.map(decode_one, rows)))
                bar.update(len(rows))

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


def read_folder(folder: Path, options: DataSettings, are_expected: bool) -> Dataset | None:
    """The images that have masks. None if there are no masks, or unless they `are_expected`, if that is not plain."""
    entries = _entries_under(folder)
    if not any(entry.is_mask for entry in entries):
        return None
    try:
        masks = masks_by_image(entries)
    except TimletError:
        if are_expected:
            raise
        return None
    root = Path(os.path.commonpath([entry.path for entry in entries]))
    listed = listed_splits(root, options.charset)
    by_split: dict[str, list[Entry]] = {name: [] for name in SPLITS}
    for image in (entry for entry in entries if not entry.is_mask):
        split = image.split or masks.get(image, image).split or listed.get(image.stem, "train")
        by_split[split].append(image)
    first = Path(next(entry.path for entry in entries if entry.is_mask))
    is_pascal = first.parent.name.lower() == "segmentationclass"
    if not (are_expected or is_pascal or _are_plainly_pairs(entries)):
        return None
    legend = legend_in([root, folder, first.parent], options.charset)
    splits: dict[str, Any] = {
        name: _split_of(images, masks, legend, f"{folder}, {name}" if name != "train" else str(folder), options)
        for name, images in by_split.items()
        if any(image in masks for image in images) or (images and name == "test")
    }
    labelled = (images for name, images in by_split.items() if name != "test" or any(i in masks for i in images))
    if bare := [image.path for images in labelled for image in images if image not in masks]:
        if not is_pascal:  # whose images serve other tasks too
            more = f", and nor have {counted(len(bare) - 1, 'other')}" if len(bare) > 1 else ""
            raise TimletError(f"{bare[0]}: it has no mask of its name{more}")
        say(f"{folder}: left out {counted(len(bare), 'image')} with no mask, such as {bare[0]}")
    if spare := sorted({entry.path for entry in entries if entry.is_mask} - {mask.path for mask in masks.values()}):
        say(f"{folder}: left out {counted(len(spare), 'mask')} of no image, such as {spare[0]}")
    return Dataset(splits.get("train"), splits.get("validation"), splits.get("test"))


def _are_plainly_pairs(entries: Sequence[Entry]) -> bool:
    """Folders of classes may be called with_mask and plain, and one of many photographs may be called target.jpg."""
    images = [entry.place for entry in entries if not entry.is_mask and entry.split != "test"]
    masks = [entry.place for entry in entries if entry.is_mask and entry.split != "test"]
    return {*images} == {*masks} and 2 * len(masks) >= len(images)


def _split_of(
    images: Sequence[Entry], masks: dict[Entry, Entry], legend: Legend, origin: str, options: DataSettings
) -> Split:
    paired = [image for image in images if image in masks]
    files = ImageFiles([image.path for image in paired or images], origin, options.resize)
    return Split(files, MaskFiles([masks[image].path for image in paired], files, legend, origin) if paired else None)


def images_beside_masks(folder: Path) -> ImageFiles | None:
    """Every image under a folder but the masks, if it has some that are named after images."""
    entries = _entries_under(folder)
    keys = {entry.key for entry in entries if not entry.is_mask}
    if not any(entry.is_mask and (entry.key in keys or entry.key[:-1] in keys) for entry in entries):
        return None
    return ImageFiles([entry.path for entry in entries if not entry.is_mask], f"{folder}/**")


def _entries_under(folder: Path) -> list[Entry]:
    paths = images_under(str(folder), [])
    return entries_among(paths) if any(map(may_be_mask, paths)) else []
