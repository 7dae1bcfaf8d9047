"""What Jupyter shows: tables and whole pages. None of it needs widgets."""

import html
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from timlet.support.messages import printable

if TYPE_CHECKING:
    _ConcretePath = Path
else:
    _ConcretePath = type(Path())  # before Python 3.12, Path itself can't be subclassed


def is_notebook() -> bool:
    """Whether this process is a Jupyter kernel."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def html_table(headers: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> str:
    """A table whose first `text_columns` are aligned left, and the figures after them right."""

    def line(tag: str, values: Sequence[object]) -> str:
        sides = ("left" if column < text_columns else "right" for column in range(len(values)))
        cells = (f'<{tag} style="text-align: {side}">{_cell(x)}</{tag}>' for side, x in zip(sides, values, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    return (
        f"<table><thead>{line('th', headers)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )


def _cell(value: object) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else value
    return "" if text is None else html.escape(printable(text))


class PagePath(_ConcretePath):
    """The path of an HTML page. A notebook shows the page itself."""

    def _repr_html_(self) -> str | None:
        if self.suffix.lower() not in (".html", ".htm") or not self.is_file():  # as for its `parent`
            return None
        # Without a base of its own, a link within the page would load the notebook into the frame.
        page = self.read_text("utf-8").replace("<head>", '<head><base href="about:srcdoc">', 1)
        return f'<iframe sandbox style="width: 100%; height: 720px; border: 0" srcdoc="{html.escape(page)}"></iframe>'
