"""Image files, in folders of classes or in a list."""

from timlet.datasets.images.files import ImageFiles, is_image
from timlet.datasets.images.folders import all_under, images_under, read_folder
from timlet.datasets.images.lists import in_column, is_list, read_list

__all__ = ["ImageFiles", "all_under", "images_under", "in_column", "is_image", "is_list", "read_folder", "read_list"]
