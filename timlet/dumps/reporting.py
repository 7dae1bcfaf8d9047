"""One HTML page about a run, a checkpoint or a folder of runs."""

import os
from functools import partial
from pathlib import Path

from timlet.dumps.run_table import holds_runs, tabulate_runs
from timlet.errors import TimletError, at, needs_extra
from timlet.io import commit
from timlet.io.outputs import OutputKind, check_output
from timlet.io.snapshot import Snapshot
from timlet.io.sources import Source, open_snapshot
from timlet.support.notebook import PagePath
from timlet.support.paths import PathLike

_REPORT = OutputKind.starting_with("a report", rb"<!doctype html>.*: timlet report</title>")
_FILE_NAME = "report.html"


def report(source: Source, out: PathLike | None = None, *, force: bool = False) -> Path:
    """Write an HTML report of a run, or of a folder of runs.

    Write a page that needs no network, and give its path, which a notebook shows as the page itself.

    Of a folder of runs, it overlays their curves. By default it is report.html in the run or the folder,
    NAME-report.html beside a checkpoint, and report.html in the current folder for a network.
    """
    with needs_extra("report"):
        from timlet.dumps.document import render
        from timlet.dumps.runs_document import render_runs

    if isinstance(source, str | os.PathLike) and holds_runs(source):
        folder = Path(source).expanduser()
        default, checkpoint = folder / _FILE_NAME, None
        make_page = partial(render_runs, folder.resolve().name, tabulate_runs(folder))
    else:
        stored = open_snapshot(source, "last")
        default, checkpoint, make_page = _default_path(stored), stored.path, partial(render, stored)
    target = default if out is None else Path(out).expanduser()
    if target.suffix.lower() not in (".html", ".htm"):
        raise TimletError(f"{target}: a report is an HTML page, so end the name in .html")
    real = check_output(target, _REPORT, [checkpoint], force=force)
    page = make_page()
    with at(target), commit.new_file(real) as aside:
        aside.write_text(page, "utf-8")
    return PagePath(target)


def _default_path(stored: Snapshot) -> Path:
    if stored.run or not stored.path:
        return Path(stored.run or "", _FILE_NAME)
    named = stored.path if stored.path.name not in ("", "..") else stored.path.resolve()
    return named.with_name(f"{named.name}-report.html")
