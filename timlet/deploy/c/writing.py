"""Write a network as C."""

import re
from dataclasses import dataclass
from pathlib import Path

from timlet import io
from timlet.deploy.c.program import program_of
from timlet.deploy.c.sizing import Size, size_of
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
    """The files that were written, and what they need on a Cortex-M4."""

    files: list[str]
    size: Size

    def __str__(self) -> str:
        needs = f"{self.size.ram:,} bytes of RAM and {self.size.flash:,} of flash"
        return f"{' and '.join(self.files)} need {needs} on a Cortex-M4."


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
    return CFiles(list(names), size_of(program))
