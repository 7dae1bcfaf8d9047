"""Old names, until their importers have moved."""

from collections.abc import Callable
from typing import Any, Self

from timlet.io.snapshot import ArrayView, Snapshot

StoredArray = ArrayView


class Stored(Snapshot):
    @classmethod
    def of(cls, s: Snapshot) -> Self:
        return cls(s.level, s.manifest, s.records, s.path, s.best_step, s.run)

    @property
    def arrays(self) -> dict[str, Any]:
        return self.views

    def snapshot(self, is_wanted: Callable[[ArrayView], bool]) -> Snapshot:
        records = {name: view.record for name, view in self.views.items() if is_wanted(view)}
        return Snapshot(self.level, self.manifest, records, self.path, self.best_step).loaded()
