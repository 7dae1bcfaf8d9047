"""Import the modules that the command line names. Nothing in a file is ever imported."""

import importlib
import sys
from pathlib import Path

from timlet.errors import TimletError


def import_module(name: str) -> None:
    """`name` is a .py file, or a module that is installed or lies in the current folder."""
    folder, module, file = Path.cwd(), name, None
    if name.endswith(".py"):
        file = Path(name).expanduser()
        if not file.is_file():
            raise TimletError(f"--import {name}: no such file")
        folder, module = file.absolute().parent, file.stem
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        found = importlib.import_module(module)
    except Exception as error:
        raise TimletError(f"--import {name}: {type(error).__name__}: {error}") from error
    if file and not file.samefile(getattr(found, "__file__", None) or folder):
        raise TimletError(f"--import {name}: another module is called {module} already, so rename the file")
