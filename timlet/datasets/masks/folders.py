"""Images with their masks, as a data set for a segmenter."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from timlet.codec.dataset import SPLITS, Dataset, DataSettings, Split
from timlet.codec.targets.masks import Legend
from timlet.datasets.images import ImageFiles, images_under
from timlet.datasets.masks.files import MaskFiles
from timlet.datasets.masks.layout import Entry, entries_among, listed_splits, masks_by_image, may_be_mask
from timlet.datasets.masks.legends import legend_in
from timlet.errors import TimletError
from timlet.support.messages import counted, say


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
