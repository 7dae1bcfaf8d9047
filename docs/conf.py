"""Settings for `sphinx-build docs site`."""

import re

import timlet

project = "timlet"
release = timlet.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = False

myst_heading_anchors = 4  # so that links to headings work as they do on GitHub
default_role = "literal"  # docstrings put `code` in single backticks
autodoc_typehints = "none"  # the annotations name internal aliases, and would bury the signatures
autodoc_inherit_docstrings = False


def mark_up(app, what, name, obj, options, lines):
    """Outside backticks a docstring is plain text, so |x| and a * b are no markup. Its settings become a list."""
    for number, line in enumerate(lines):
        line = re.sub(r"^([a-z_0-9]+): ", r"- `\1`: ", line) if what == "class" else line
        lines[number] = re.sub(r"(`[^`]*`)|[*|_]", lambda found: found[1] or "\\" + found[0], line)


def setup(app):
    app.connect("autodoc-process-docstring", mark_up)
