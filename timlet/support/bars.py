"""Progress bars, on a terminal or in a notebook."""

import html
import io
import sys
from typing import Any

from timlet.support.messages import STDERR, bar_class
from timlet.support.notebook import is_notebook


def open_bar(**options: Any) -> Any:
    """A tqdm progress bar on stderr, or in a notebook's cell."""
    if is_notebook() and not options.get("disable"):
        return _notebook_bar_class()(**options)
    return bar_class()(file=STDERR, **options)


def _notebook_bar_class() -> Any:
    """A tqdm class that draws into one output of the cell, in place of a stream."""

    class NotebookBar(bar_class()):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            self._output: Any = None
            super().__init__(**options | {"file": io.StringIO(), "disable": False, "mininterval": 0.25})

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            text = self.format_meter(**self.format_dict | {"ncols": 0})
            bar = f'<progress value="{self.n}" max="{self.total}"></progress> {html.escape(text)}'
            shown = {"text/html": bar, "text/plain": text} if msg is None else {"text/plain": ""}
            if self._output:
                self._output.update(shown, raw=True)
            else:
                self._output = sys.modules["IPython.display"].display(shown, raw=True, display_id=True)

    return NotebookBar
