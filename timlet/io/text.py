"""Write level 1 as TOML, with numbers in the caller's C formats. No TOML library takes those."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import tomli

from timlet.errors import TimletError
from timlet.io.snapshot import Manifest

_as_json = json.JSONEncoder(ensure_ascii=False).encode
_SURROGATE = re.compile("[\ud800-\udfff]")  # as in a file name that is not UTF-8


@dataclass(frozen=True)
class TextWriter:
    """A number that would not read back the same in its format is written in full."""

    float_format: str | None = None
    int_format: str | None = None

    def __post_init__(self) -> None:
        for key, form, sample, example in (
            ("float_format", self.float_format, 0.5, "%.6f"),
            ("int_format", self.int_format, 1, "%4d"),
        ):
            try:
                _ = form is None or form % sample + ""
            except (TypeError, ValueError) as error:
                raise TimletError(f"{key} must format one number, as {example!r} does, not be {form!r}") from error

    def document(self, tables: Manifest) -> str:
        lines = []
        for name, content in tables.items():
            header = f"[[{name}]]" if isinstance(content, list) else f"[{name}]"
            for table in content if isinstance(content, list) else [content]:
                lines += [header, *(self._entry(key, value) for key, value in table.items()), ""]
        return "\n".join(lines)

    def _entry(self, key: str, value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):  # as an index: one array to a line
            return "\n".join([f"{_key(key)} = [", *(f"  {self._value(item)}," for item in value), "]"])
        return f"{_key(key)} = {self._value(value)}"

    def _value(self, value: Any) -> str:
        match value:
            case str():
                return _quoted(value)
            case bool():
                return str(value).lower()
            case int():
                return _number(value, self.int_format) if self.int_format else str(value)
            case float():
                return _number(value, self.float_format)
            case list() | tuple():
                return f"[{', '.join(map(self._value, value))}]"
            case dict():
                return f"{{ {', '.join(map(self._entry, value, value.values()))} }}"
        raise TimletError(f"level 1 can't hold the value {value!r}")


@lru_cache(256)
def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _quoted(key)


@lru_cache(4096)  # a run writes the same names at every save
def _quoted(text: str) -> str:
    if not text.isascii() and _SURROGATE.search(text):
        raise TimletError(f"level 1 can't hold {text!r}, which is not valid Unicode")
    return _as_json(text).replace("\x7f", "\\u007f")


def _number(value: float, form: str | None) -> str:
    if form is not None and re.fullmatch(r" *[-+.\w]+ *", text := form % value):
        try:
            if repr(tomli.loads(f"n = {text}")["n"]) == repr(value):
                return text
        except tomli.TOMLDecodeError:
            pass
    return repr(value)
