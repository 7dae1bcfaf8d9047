"""Trace chosen samples through a checkpoint's network: the command `dump`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from timlet import io
from timlet.codec.codec import Batch
from timlet.codec.learning import select
from timlet.datasets import Data, Dataset, DataSettings
from timlet.datasets.sources import load_for, paths_of
from timlet.dumps.graph import phase_of
from timlet.errors import TimletError
from timlet.io.outputs import DUMP, check_output
from timlet.io.snapshot import manifest_of
from timlet.io.sources import Source, open_snapshot
from timlet.network import Network
from timlet.network.loading import load_trained
from timlet.support.messages import counted
from timlet.support.paths import PathLike
from timlet.trainer.settings import TrainingSettings

Mode: TypeAlias = Literal["inference", "training"]
MOST_SAMPLES = 1 << 16
_DEFAULT_SAMPLES = 16


def dump(
    source: Source | Network,
    data: Data,
    out: PathLike,
    *,
    split: str | None = None,
    pick: Iterable[int] | None = None,
    mode: Mode = "inference",
    float_format: str | None = None,
    int_format: str | None = None,
    force: bool = False,
) -> Path:
    """Write a level-3 checkpoint that traces the samples with these numbers, from 0; by default the first 16.

    It has costs and gradients where the data has labels.
    """
    stored = open_snapshot(source.live_snapshot(2) if isinstance(source, Network) else source)
    check_output(out, DUMP, [stored.path, *paths_of(data)], level=3, force=force)
    wanted = {name: view.record for name, view in stored.views.items() if view.level == 2 or phase_of(view) == "state"}
    snapshot = replace(stored, records=wanted).loaded()  # without the old trace
    network = load_trained(source if isinstance(source, Network) else snapshot, "tracing")
    dataset = data if isinstance(data, Dataset) else load_for(network.codec.known, data, DataSettings())
    found = select(network.codec, dataset, split, labels="optional")
    positions = _positions(pick, found.batch.size, found.description)
    trace = {"samples": len(positions), "mode": mode, "step": max(0, snapshot.step), "split": found.split}
    manifest = manifest_of(snapshot.manifest, 2) | {"trace": trace | {"positions": positions}}
    records = {name: record for name, record in snapshot.records.items() if record.level == 2}
    records |= traced(network, found.batch.take(np.array(positions)), manifest)
    if found.is_scored and "state" in snapshot.manifest:  # then the dump resumes as its source does
        manifest["state"] = snapshot.manifest["state"]
        records |= {name: record for name, record in snapshot.records.items() if record.level == 3}
    return io.save(io.Snapshot(3, manifest, records), out, float_format, int_format, force=force)


def traced(network: Network, batch: Batch, manifest: dict[str, Any]) -> dict[str, io.Record]:
    """The arrays of one pass, in the mode and at the step that the manifest's [trace] gives."""
    from timlet.network.plan import Plan
    from timlet.network.recording import Recording

    mode, codec = manifest["trace"]["mode"], network.codec
    trainable = all(node.layer.trainable for node in network.nodes)
    if mode not in ("inference", "training"):
        raise TimletError(f'the mode must be "inference" or "training", not {mode!r}')
    if mode == "training" and not trainable:
        raise TimletError("this network only runs inference, so it has no training mode")
    scored = bool(codec.scored) and codec.labelled.keys() <= batch.keys()
    plan = Plan(network.nodes, network.storage, batch.size, mode == "training", _frozen(network, manifest))
    plan.clock[0] = manifest["trace"].get("step", 0)
    plan.load(batch)
    recording = Recording(plan, batch.size).forward(scored)
    if scored and trainable:
        recording.backward(to_input=True)
    recording.finish()()
    records = dict(plan.trace(batch.size, padded_to=batch.size))
    unset = set() if scored else {f"{head}/{slot}" for head in codec.scored for slot in ("label", "cost")}
    if not (scored and trainable):
        unset |= {name for name in records if name.endswith(("/gradient", "_gradient"))}
    return {name: record for name, record in records.items() if name not in unset}


def _frozen(network: Network, manifest: dict[str, Any]) -> Sequence[str]:
    """The frozen layers, which use their running statistics even in training mode."""
    settings = TrainingSettings(frozen=manifest.get("training", {}).get("frozen", ()))
    return settings.frozen_among([node.name for node in network.nodes])


def _positions(pick: Iterable[int] | None, available: int, description: str) -> list[int]:
    positions: list[int] = []
    for position in range(min(available, _DEFAULT_SAMPLES)) if pick is None else pick:
        if not isinstance(position, int | np.integer) or not 0 <= position < available:
            has = f"{description} has {counted(available, 'sample')}, numbered from 0"
            raise TimletError(f"there is no sample {position}: {has}")
        if len(positions) == MOST_SAMPLES:
            raise TimletError(f"a dump traces at most {MOST_SAMPLES:,} samples")
        positions.append(int(position))
    if not positions:
        raise TimletError("no sample is picked")
    return positions
