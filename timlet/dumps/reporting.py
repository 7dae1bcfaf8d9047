"""One HTML page about a run or a checkpoint."""

from pathlib import Path

from timlet.errors import TimletError, at, needs_extra
from timlet.io import commit
from timlet.io.outputs import OutputKind, check_output
from timlet.io.sources import Source, open_snapshot
from timlet.support.paths import PathLike

_REPORT = OutputKind.starting_with("a report", rb"<!doctype html>.*: timlet report</title>")


def report(source: Source, out: PathLike | None = None, *, force: bool = False) -> Path:
    """Write a page that needs no network: by default report.html in a run, or NAME-report.html beside a checkpoint."""
    with needs_extra("report"):
        from timlet.dumps.document import render

    stored = open_snapshot(source, "last")
    if out is not None:
        target = Path(out).expanduser()
    elif stored.run:
        target = stored.run / "report.html"
    elif stored.path:
        named = stored.path if stored.path.name not in ("", "..") else stored.path.resolve()
        target = named.with_name(f"{named.name}-report.html")
    else:
        raise TimletError("this snapshot has no path, so say where to write its report")
    if target.suffix.lower() not in (".html", ".htm"):
        raise TimletError(f"{target}: a report is an HTML page, so end the name in .html")
    real = check_output(target, _REPORT, [stored.path], force=force)
    page = render(stored)
    with at(target), commit.new_file(real) as aside:
        aside.write_text(page, "utf-8")
    return target
