"""Image files: found in folders and lists, and decoded to a network's input."""

from timlet.datasets.images.files import ImageFiles, is_image
from timlet.datasets.images.folders import all_under, read_folder
from timlet.datasets.images.lists import is_list, read_list

__all__ = ["ImageFiles", "all_under", "is_image", "is_list", "read_folder", "read_list"]
