"""List how two manifests differ, in words."""

import reprlib
from collections.abc import Iterator
from typing import Any

from timlet.io.snapshot import Manifest


def differences(a: Manifest, b: Manifest) -> list[str]:
    """One line for each value that differs, as `place: a's value against b's`."""
    return list(_walk("", a, b))


def _walk(place: str, a: Any, b: Any) -> Iterator[str]:
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from _walk(f"{place}.{key}" if place else key, a.get(key), b.get(key))
    elif place == "layer" and a and b:
        if len(a) != len(b):
            yield f"number of layers: {len(a)} against {len(b)}"
        for first, second in zip(a, b, strict=False):
            yield from _walk(f"layer {first['name']}", first, second)
    elif _plain(a) != _plain(b):
        yield f"{place}: {_text(a)} against {_text(b)}"


def _plain(value: Any) -> Any:
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else repr(value)


def _text(value: Any) -> str:
    return "nothing" if value is None else reprlib.repr(list(value) if isinstance(value, tuple) else value)
