"""Keep a dump of a step that was not finite, and say what went wrong in it."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from timlet import io
from timlet.dumps.causes import causes
from timlet.dumps.evidence import Evidence
from timlet.dumps.faults import Fault, fault_of
from timlet.dumps.history import epochs_of
from timlet.dumps.inspection import inspect
from timlet.errors import DivergedError, TimletError
from timlet.io.runs import FAILED_STEP, checkpoints_of, is_run
from timlet.support.messages import abridged, command

_HARM = ("rate_too_high", "non_finite", "huge_values", "diverging")


def explain_divergence(
    error: DivergedError,
    snapshot: io.Snapshot,
    run: Path | None,
    positions: Sequence[int] | None = None,
    places: Sequence[str] = (),
) -> DivergedError:
    """Keep a dump of the failed step, and give an error that says what went wrong and what to try.

    `snapshot` is level 3 with the failing batch traced. `positions` are its samples' numbers in the data, and `places`
    their lines or files.
    """
    if positions is not None:
        trace = snapshot.manifest["trace"] | {"positions": [int(position) for position in positions]}
        snapshot = replace(snapshot, manifest=snapshot.manifest | {"trace": trace})
    fault = fault_of(snapshot)
    # A trace doesn't hold all that can overflow, such as the next running variance. Then its findings must serve.
    signs = [fault.message] if fault else [finding.message for finding in inspect(snapshot).findings]
    what = f"step {snapshot.step + 1} is not finite, so it was not applied: {signs[0]}" if signs else str(error)
    return DivergedError(f"{what}. {_keep_dump(snapshot, run)}. {_advice(snapshot, run, fault, places)}")


def _keep_dump(snapshot: io.Snapshot, run: Path | None) -> str:
    if run is None:
        return f"`trainer.save(path)` now keeps this state and batch, for {command('replay')}"
    try:
        path = io.write(snapshot, run / FAILED_STEP)
    except TimletError as error:
        return f"Its dump could not be kept ({error})"
    return f"To see it again, without the data: {command('replay', path)}"


def _advice(snapshot: io.Snapshot, run: Path | None, fault: Fault | None, places: Sequence[str]) -> str:
    if fault and fault.samples:
        where = f" ({abridged([places[sample] for sample in fault.samples], 8)})" if places else ""
        return f"Mend the data, or leave those samples out{where}"
    for cause in causes(Evidence(snapshot, epochs_of(snapshot), has_diverged=True)):
        if cause.kind == "unscaled_input":  # which a lower rate only puts off
            return f"The cause: {cause.message}"
    if not snapshot.step:
        return "No update has been made yet, so look at the starting weights and the input's scaling"
    lower = _rate(snapshot.manifest["training"]) / 10
    if run is None:
        return f"Try a lower learning rate, such as {lower:.3g}"
    saved = list(checkpoints_of(run).values()) if is_run(run) else []
    for start in reversed(saved):
        if (rate := _rate_if_unharmed(start)) is not None:
            # Going back to an earlier step makes a new run, so that this one stays as it is.
            source, out = (run, {}) if start == saved[-1] else (start, {"out": f"{run}-from-{start.name}"})
            changes = {"learning_rate": float(f"{min(lower, rate):.3g}")}
            return f"To go on with a lower learning rate: {command('resume', source, **out, changes=changes)}"
    return f"The run has no checkpoint from before the trouble, so train anew with a lower rate, such as {lower:.3g}"


def _rate_if_unharmed(checkpoint: Path) -> float | None:
    """Weights blow up some steps before a value overflows, and no rate brings them back."""
    with contextlib.suppress(TimletError):
        found = inspect(checkpoint)
        if found.training and not any(finding.kind in _HARM for finding in found.findings):
            return _rate(found.training)
    return None


def _rate(training: dict[str, Any]) -> float:
    return training["optimizer"]["learning_rate"]
