"""Files of masks, which label each pixel of an image."""

from timlet.datasets.masks.folders import images_beside_masks, read_folder

__all__ = ["images_beside_masks", "read_folder"]
