"""The .json file, from `model.to_json()`, that describes the layers for a file of weights alone."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

from timlet.errors import TimletError, at
from timlet.support.messages import abridged

_MOST_BYTES = 64 << 20
_PLAIN_WORDS = {"architecture", "config", "model", "weight", "weights"}


def beside(weights: Path) -> Path:
    """The description with the weights' own name, or else with that name but for words such as "weights"."""
    others = sorted(path for path in weights.parent.iterdir() if path.suffix.lower() == ".json")
    alike = [path for path in others if _words(path) == _words(weights) and _is_description(path)]
    same = [path for path in others if path.stem == weights.stem.removesuffix(".weights")]
    if len(found := same or alike) == 1:
        return found[0]
    if found:
        listed = abridged((path.name for path in found), 5)
        raise TimletError(f"each of {listed} could describe these weights' model; choose one with --recipe")
    raise TimletError(
        "this file holds Keras weights alone, and no .json of the same name describes their model. Give the file "
        "from model.to_json() with --recipe, or in Keras use model.save, not save_weights"
    )


def read(path: Path) -> dict[str, Any]:
    with at(path):
        if path.stat().st_size > _MOST_BYTES:
            raise TimletError(f"larger than the limit of {_MOST_BYTES >> 20} MiB for a model's description")
        try:
            entry = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise TimletError(
                f"Keras weights take the JSON from model.to_json(), but this is not JSON: {error}"
            ) from error
        if not isinstance(entry, dict) or not {"class_name", "config"} <= entry.keys():
            raise TimletError("this JSON describes no Keras model; write it with model.to_json()")
    return entry


def _words(path: Path) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", path.stem.lower()) if word not in _PLAIN_WORDS]


def _is_description(path: Path) -> bool:
    with contextlib.suppress(TimletError):
        return bool(read(path))
    return False
