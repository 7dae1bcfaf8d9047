"""The end of `fit`: say what looks wrong in the run, and log where its worst samples lie."""

import contextlib
from dataclasses import replace
from pathlib import Path

from timlet.dumps.graph import heads_of
from timlet.dumps.inspection import inspect, untraced_findings
from timlet.dumps.review import PLACES, doubted_labels, worst_validation_samples
from timlet.errors import TimletError
from timlet.support.messages import say
from timlet.trainer.feed import Feed
from timlet.trainer.run_writer import RunWriter
from timlet.trainer.state import TrainingState


def say_findings(state: TrainingState, run: Path | None) -> None:
    """Say each finding once. Those that need a trace are looked for if the run has one, and is in trouble."""
    found, is_in_trouble = untraced_findings(state.evidence_snapshot())
    if run and is_in_trouble:
        with contextlib.suppress(TimletError):  # the training is done, whatever has become of its files
            found = inspect(run).findings
    for finding in found:
        if (key := (finding.kind, finding.layer)) not in state.findings_said:
            state.findings_said.add(key)
            say(f"Finding: {finding.message}.")


def log_places(state: TrainingState, feed: Feed, writer: RunWriter) -> None:
    if not feed.validation or not feed.validation_places([0]):
        return
    stored = state.evidence_snapshot()
    stored = replace(stored, records=stored.records | state.review_records())
    samples = (find(stored, head) for head in heads_of(stored) for find in (worst_validation_samples, doubted_labels))
    if places := feed.validation_places(sample.position for found in samples for sample in found):
        writer.log(PLACES, places=places)
