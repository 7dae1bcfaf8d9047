"""What public functions take for a file or a folder."""

import os
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]
