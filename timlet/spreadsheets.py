"""Text for the CSV files that people open in a spreadsheet."""

from timlet.messages import printable


def inert_cell(text: str) -> str:
    """Text that a spreadsheet shows rather than evaluates, and that can't drive a terminal."""
    shown = printable(text)
    return f"'{shown}" if shown.lstrip().startswith(("=", "+", "-", "@")) else shown
