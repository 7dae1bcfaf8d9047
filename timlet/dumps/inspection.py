"""What a checkpoint holds, what looks wrong in it, and whether it is damaged."""

import contextlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.dumps.arrays import ArraySummary, Histogram, histogram, listed, select, summarise
from timlet.dumps.causes import causes, checks_made
from timlet.dumps.causes.harm import is_struggling, is_stuck
from timlet.dumps.evidence import Evidence
from timlet.dumps.faults import first_fault
from timlet.dumps.findings import TRACE_CHECKS, Finding, findings, layer_figures, progress_findings
from timlet.dumps.graph import heads_of
from timlet.dumps.heads import SampleScore, worst_samples
from timlet.dumps.history import epochs_of
from timlet.dumps.review import ValidationSample, doubted_labels, worst_validation_samples
from timlet.errors import DamageError, TimletError, at
from timlet.io import commit
from timlet.io.checkpoint import VanishedError
from timlet.io.outputs import OutputKind, check_output
from timlet.io.snapshot import Snapshot
from timlet.io.sources import Source, locate, open_one, open_snapshot, or_failed_step
from timlet.support.messages import abridged, counted, shape_text
from timlet.support.notebook import html_table
from timlet.support.paths import PathLike

_WORST_SAMPLES = 5
_ARRAY = OutputKind("an array that it saved")


@dataclass(frozen=True)
class Inspection:
    """Level 1's tables, and a summary of each array.

    `traced_samples` counts the real samples that level 3 holds, and `shown_samples` those whose feature maps it has.
    `worst_samples` are of that batch. `findings` has the causes first, and `checked` says what was looked at.
    """

    path: str
    level: int
    network: dict[str, Any]
    training: dict[str, Any] | None
    state: dict[str, Any] | None
    trace: dict[str, Any] | None
    traced_samples: int
    shown_samples: int
    parameters: int
    layers: list[dict[str, Any]]
    arrays: list[ArraySummary]
    worst_samples: list[SampleScore]
    findings: list[Finding]
    checked: list[str] = field(default_factory=list)
    worst_validation_samples: list[ValidationSample] = field(default_factory=list)
    doubted_labels: list[ValidationSample] = field(default_factory=list)

    def __repr__(self) -> str:
        kinds = abridged(dict.fromkeys(finding.kind for finding in self.findings), 8)
        size = f"{counted(len(self.layers), 'layer')}, {counted(self.parameters, 'parameter')}"
        return f"<Inspection of {self.path}: level {self.level}, {size}; findings: {kinds or 'none'}>"

    def _repr_html_(self) -> str:
        findings = [[finding.kind, finding.message] for finding in self.findings]
        rows = [
            [each["name"], each["type"], shape_text(each["output_shape"]), each["parameters"]] for each in self.layers
        ]
        layers = html_table(["layer", "type", "output", "parameters"], rows, text_columns=3)
        return (html_table(["finding", ""], findings, text_columns=2) if findings else "") + layers


def inspect(source: Source, *, values: bool = True) -> Inspection:
    """Summarise a checkpoint. Without `values` only level 1 is read, for no figures and no findings."""
    stored = open_snapshot(or_failed_step(source), check=values)
    manifest = stored.manifest
    summaries = {name: summarise(array) if values else listed(array) for name, array in stored.views.items()}
    figures = layer_figures(stored, summaries)
    layers = [layer.described() for layer in figures]
    found = Inspection(
        path=stored.place,
        level=stored.level,
        network=manifest["network"],
        training=manifest.get("training"),
        state=manifest.get("state"),
        trace=manifest.get("trace"),
        traced_samples=stored.traced_samples,
        shown_samples=stored.shown_samples,
        parameters=sum(layer["parameters"] for layer in layers),
        layers=layers,
        arrays=list(summaries.values()),
        worst_samples=[],
        findings=[],
    )
    if not values:
        return found
    whole, heads = _whole(stored), heads_of(stored)
    fault = first_fault(stored, summaries)
    run = Evidence(whole, epochs_of(whole), has_diverged=bool(fault and not fault.samples))
    symptoms = findings(stored, summaries, figures, run.epochs, is_stuck(run))
    run.has_symptoms = any(symptom.kind in ("dead", "saturated") for symptom in symptoms)
    return replace(
        found,
        worst_samples=[score for head in heads for score in worst_samples(stored, head, _WORST_SAMPLES)],
        findings=causes(run) + symptoms,
        checked=checks_made(run) + (TRACE_CHECKS if stored.traced_samples else []),
        worst_validation_samples=[sample for head in heads for sample in worst_validation_samples(whole, head)],
        doubted_labels=[sample for head in heads for sample in doubted_labels(whole, head)],
    )


def untraced_findings(stored: Snapshot) -> tuple[list[Finding], bool]:
    """The findings that the history and the records give at once, and whether the trace is worth reading."""
    run = Evidence(stored, epochs_of(stored))
    found = causes(run) + progress_findings(stored, run.epochs, {})
    run.has_symptoms = True  # a cause that lacks only these is reason enough to look for them
    return found, bool(found or is_struggling(run) or is_stuck(run) or causes(run))


def _whole(stored: Snapshot) -> Snapshot:
    """The checkpoint that best weights came from, which has what the run recorded."""
    return replace(open_one(stored.path), run=stored.run) if stored.best_step is not None and stored.path else stored


def inspect_array(source: Source, name: str) -> tuple[ArraySummary, NDArray[Any]]:
    """One array's summary, and its values without a short batch's padding. `name` may end in a slice: `[0, :3]`."""
    stored = open_snapshot(or_failed_step(source))
    with at(stored.place):
        array = select(stored, name)
    return summarise(array), array.view()


def histogram_of(source: Source, name: str, bins: int = 10) -> Histogram:
    """The histogram of one array of a checkpoint, or of a slice of it."""
    stored = open_snapshot(or_failed_step(source))
    with at(stored.place):
        array = select(stored, name)
    return histogram(array, summarise(array), bins)


def save_array(source: Source, name: str, path: PathLike, *, force: bool = False) -> Path:
    """Write one array, or a slice of it, as an .npy file."""
    target = Path(path).expanduser()
    if target.suffix.lower() != ".npy":
        raise TimletError(f"{path}: an array is saved in NumPy's format, so end the name in .npy")
    stored = open_snapshot(or_failed_step(source))
    real = check_output(path, _ARRAY, [stored.path], force=force)
    values = inspect_array(stored, name)[1]
    with at(path), commit.new_file(real) as aside, aside.open("wb") as file:
        np.save(file, values)
    return target


@dataclass(frozen=True)
class Verdict:
    """Whether one checkpoint is sound, with its level if it is, and the damage if it is not."""

    path: str
    sound: bool
    level: int | None = None
    damage: str | None = None


def verify(path: PathLike) -> list[Verdict]:
    """Check level 1's digest and every array's checksum, for a checkpoint or for each one in a run."""
    verdicts: list[Verdict] = []
    while not verdicts:  # a run that is training may prune all that were listed, once it has newer ones
        for checkpoint in locate(path):
            with contextlib.suppress(VanishedError):
                verdicts.append(_verdict(checkpoint))
    return verdicts


def _verdict(path: Path) -> Verdict:
    try:
        return Verdict(str(path), sound=True, level=open_one(path).checked().level)
    except DamageError as error:
        return Verdict(str(path), sound=False, damage=str(error))
