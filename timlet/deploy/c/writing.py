"""Write a network as C."""

import re
from dataclasses import dataclass
from pathlib import Path

from timlet import io
from timlet.deploy.c.program import program_of
from timlet.deploy.c.source import files_of
from timlet.errors import TimletError, at
from timlet.io import commit
from timlet.io.outputs import OutputKind, check_output
from timlet.network.loading import load_trained
from timlet.support.messages import option

_C_FILE = OutputKind.starting_with(
    "C that timlet exported", rb"/\* Written by timlet \S+ (All memory|It has the kernels)"
)


@dataclass(frozen=True)
class CFiles:
    files: list[str]

    def __str__(self) -> str:
        return " and ".join(self.files)


def export_c(snapshot: io.Snapshot, folder: Path, name: str, *, force: bool = False) -> CFiles:
    """Write `<name>.h` and `<name>.c`. The folder may hold other files, which stay as they are."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", name):
        raise TimletError(f"{option('name', name)}: use a letter, and then up to 39 letters, digits and underscores")
    names = f"{name}.h", f"{name}.c"
    targets = {each: check_output(folder / each, _C_FILE, [snapshot.path], force=force) for each in names}
    program = program_of(load_trained(snapshot, "exporting"))
    for each, text in files_of(program, name).items():
        with at(folder / each):
            commit.replace_file(targets[each], text.encode())
    return CFiles(list(names))
