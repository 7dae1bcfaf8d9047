"""Bring models in from other frameworks, and take trained ones out."""

from timlet.interop.comparing import compare
from timlet.interop.exporting import Export, export
from timlet.interop.importing import import_model

__all__ = ["Export", "compare", "export", "import_model"]
