"""Whether going on from a saved training is exact, differs from an unbroken run, or is refused.

`decide` is a pure function of what was saved and what is asked. Nothing here reads a file or changes a state.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from timlet.errors import at
from timlet.io.differences import differences
from timlet.io.snapshot import Manifest
from timlet.network.manifest import build, describe, parse
from timlet.support.own_code import are_comparable
from timlet.trainer.settings import TrainingSettings

OTHER_START = "it started from other weights, or they have been changed outside fit, as step does"
_TORN = "an error cut short the callbacks, and what they had done to their state could not be undone"
# The data's digest covers what matters of names, columns and encodings, and [training] says what is frozen in a run.
_NOT_DECIDING = {"name", "classes", "label_values", "columns", "encoding", "frozen", "imported"}
_LEARNED_FROM_DATA = {"scaling", "target_scaling"}


@dataclass(frozen=True, kw_only=True)
class Saved:
    """A training so far, as a checkpoint or a trainer has it. Settings and data that are empty are not compared."""

    settings: Manifest = field(default_factory=dict)  # as `deciding_settings` gives them
    origin: str = ""  # the digest of the state that it started from
    data: str = ""  # the digest of the training samples
    samples: int = 0
    validation: str = ""  # a run may gain validation samples, since no score so far depends on them
    epochs: int | None = None
    stretching_schedule: str = ""  # the type of a schedule under way whose course depends on `epochs`
    numerics: int = 1
    code: dict[str, str] = field(default_factory=dict)  # the digests of the user's own classes and functions
    is_torn: bool = False  # an error left the states of the callbacks halfway through a step


@dataclass(frozen=True, kw_only=True)
class Asked:
    """The training that is asked for now. Its first fields are as in `Saved`. With no `origin`, any will do."""

    settings: Manifest = field(default_factory=dict)
    origin: str = ""
    data: str = ""
    samples: int = 0
    validation: str = ""
    epochs: int | None = None
    numerics: int = 1
    code: dict[str, str] = field(default_factory=dict)
    has_steps_left: bool = True
    may_change_settings: bool = False
    may_change_data: bool = False


@dataclass(frozen=True)
class Decision:
    """`reasons` has a line for each thing that is refused or, if none is, for each that differs."""

    outcome: Literal["exact", "differs", "refused"]
    reasons: tuple[str, ...] = ()


def decide(saved: Saved, asked: Asked) -> Decision:
    """One run holds one training: other data or settings are refused unless they may change, another start always."""
    data = _data_differences(saved, asked)
    settings = _settings_differences(saved, asked, with_scaling=not data)
    refused = ([] if asked.may_change_data else data) + ([] if asked.may_change_settings else settings)
    if not refused and asked.origin not in ("", saved.origin):
        refused = [OTHER_START]  # other settings start from other weights too, so this is said only if it is all
    if refused:
        return Decision("refused", tuple(refused))
    changes = [difference.replace(" against ", " becomes ", 1) for difference in settings] + data
    if asked.has_steps_left:
        changes += _differences_in_the_steps(saved, asked)
    return Decision("differs" if changes else "exact", tuple(changes))


def deciding_settings(manifest: Manifest) -> Manifest:
    """The settings that fix the steps. They are parsed anew, so a key that an older timlet lacked has its default."""
    network, layers = parse(manifest)
    with at("[training]"):
        training = TrainingSettings.from_table(manifest.get("training", {}))
    nodes, codec = build(network, layers)
    tables = describe(network.with_codec(codec), nodes)  # one spelling, whichever form the inputs and heads were in
    return _without(tables, _NOT_DECIDING) | {"training": replace(training, epochs=None, trace=None).table()}


def _data_differences(saved: Saved, asked: Asked) -> list[str]:
    found = []
    if saved.data not in ("", asked.data):
        is_resized = saved.samples not in (0, asked.samples)
        sizes = f", with {saved.samples:,} samples against {asked.samples:,}" if is_resized else ""
        found.append(f"the training data is not the same{sizes}")
    if saved.validation not in ("", asked.validation):
        found.append(f"the validation data is {'not the same' if asked.validation else 'missing'}")
    return found


def _settings_differences(saved: Saved, asked: Asked, with_scaling: bool) -> list[str]:
    """Scaling is learned from the data, so where that differs, it is no difference of its own."""
    if not saved.settings:
        return []
    left_out = set() if with_scaling else _LEARNED_FROM_DATA
    return differences(_without(saved.settings, left_out), _without(asked.settings, left_out))


def _without(settings: Manifest, keys: set[str]) -> Manifest:
    """The settings less these keys of [network], and of each of its inputs and heads."""

    def rest_of(table: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if key not in keys}

    network = rest_of(settings["network"])
    for key in ("inputs", "heads"):
        if named := {name: rest for name, table in network.pop(key, {}).items() if (rest := rest_of(table))}:
            network[key] = named
    return settings | {"network": network}


def _differences_in_the_steps(saved: Saved, asked: Asked) -> list[str]:
    found = []
    if saved.stretching_schedule and saved.epochs not in (None, asked.epochs):
        found.append(f"the {saved.stretching_schedule} schedule now ends at epoch {asked.epochs}, not {saved.epochs}")
    if saved.numerics != asked.numerics:
        found.append(f"this timlet rounds differently, with numerics version {asked.numerics} for {saved.numerics}")
    if saved.is_torn:
        found.append(_TORN)
    return found + code_differences(saved.code, asked.code)


def code_differences(saved: dict[str, str], asked: dict[str, str]) -> list[str]:
    """Changed code is never refused, since mending a bug in it is a common reason to resume."""
    return [
        f"the code of the {name} has changed"
        if are_comparable(saved[name], digest)
        else f"the code of the {name} may have changed: it was saved under another release of Python"
        for name, digest in asked.items()
        if saved.get(name, digest) != digest
    ]
