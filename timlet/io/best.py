"""Old names, until their importers have moved."""

from timlet.io.snapshot import EARLY_STOPPING, best_name, best_step, ended_by_early_stopping

__all__ = ["EARLY_STOPPING", "best_name", "best_step", "ended_by_early_stopping"]
