"""Old names, until their importers have moved."""

from timlet.io.outputs import CHECKPOINT, DUMP, checkpoint_kind

__all__ = ["CHECKPOINT", "DUMP", "checkpoint_kind"]
