"""Frozen, checked configuration that is written the same way in Python and as a table of a recipe."""

import copy
import dataclasses
import functools
import inspect
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from types import CodeType, FunctionType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Self,
    TypeAlias,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
import numpy as np

from timlet.errors import TimletError, at, suggest
from timlet.keywords import explains_keywords, suggest_keyword

MAX_COUNT = 1 << 24

S = TypeVar("S", bound="Settings")

Count: TypeAlias = Annotated[
    int, msgspec.Meta(ge=1, le=MAX_COUNT, description=f"a whole number from 1 to {MAX_COUNT:,}")
]
Finite: TypeAlias = Annotated[float, msgspec.Meta(ge=-3e38, le=3e38, description="a finite number")]
Positive: TypeAlias = Annotated[float, msgspec.Meta(ge=1e-30, le=3e38, description="a finite number above 0")]
Rate: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e30, description="a number from 0 to 1e30")]
Share: TypeAlias = Annotated[float, msgspec.Meta(ge=0, lt=1, description="a number from 0 up to, but not including, 1")]
Name: TypeAlias = Annotated[str, msgspec.Meta(min_length=1, max_length=200, description="text of 1 to 200 characters")]


def spelled(word: object, choices: Iterable[str]) -> str | None:
    """The choice that `word` spells, whatever its letter case and separators."""
    return next((choice for choice in choices if _letters(choice) == _letters(word)), None)


def known_keys(table: object, choices: Iterable[str], noun: str = "key") -> dict[str, Any]:
    """The table with each key spelled as among the choices. Any other key is refused."""
    if not isinstance(table, Mapping):
        raise TimletError(f"expected a table of keys and values, not {reprlib.repr(table)}")
    choices, result = list(choices), {}
    for written, value in table.items():
        key = written if written in choices else spelled(written, choices)
        if key is None:
            raise TimletError(f"unknown {noun} {written!r}; {suggest_keyword(written, choices)}")
        if key in result:
            raise TimletError(f"the {noun} {key!r} is given twice")
        result[key] = value
    return result


def checked(key: str, value: Any, annotation: Any) -> Any:
    """`value` as the annotated type, or an error that says what `key` takes."""
    return _as_one_of(_members(annotation), key, value, annotation)


def _as_one_of(members: list[Any], key: str, value: Any, annotation: Any) -> Any:
    if value is None and type(None) in members:
        return None
    for kind in members:
        if isinstance(kind, type) and issubclass(kind, Settings):
            if isinstance(value, kind):
                return value
            if isinstance(value, type):
                raise TimletError(f"{key} is the class {value.__name__}; call it, as in {value.__name__}()")
            if isinstance(value, Mapping) or len(members) == 1:
                with at(key):
                    return kind.from_table(value)
    plain = msgspec.to_builtins(value, enc_hook=_as_builtin)
    for spelling in (plain, plain.strip().lower()) if isinstance(plain, str) else (plain,):
        for kind in members:
            try:
                converted = msgspec.convert(spelling, kind, strict=False)
            except msgspec.ValidationError as error:
                reason = str(error)
            else:
                return tuple(converted) if get_origin(_bare(kind)) is Sequence else converted  # settings never change
    if description := _description(annotation):
        raise TimletError(f"{key} must be {description}, not {reprlib.repr(value)}")
    raise TimletError(f"{key} can't be {reprlib.repr(value)} ({reason})")


def _describe_fields(cls: Any) -> str:
    fields = sorted(dataclasses.fields(cls), key=lambda field: bool(field.kw_only))
    return "\n".join(f"{field.name}: {words}" for field in fields if (words := _description(field.type)))


def _refuse_assignment(settings: Any, name: str, _: object) -> None:
    raise dataclasses.FrozenInstanceError(f"can't set {type(settings).__name__}.{name}: {settings._if_assigned}")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Settings:
    """A subclass is a frozen dataclass whose values are checked against their annotations."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _if_assigned: ClassVar[str] = "it never changes, so make another"

    def __init_subclass__(cls) -> None:
        summary = inspect.cleandoc(cls.__doc__ or "")
        cls.__doc__ = cls.__name__  # without one, `dataclass` would take the time to spell out the signature
        dataclasses.dataclass(frozen=True)(cls)
        # `help` says in words what each setting takes. With their limits, the annotations would fill a screen.
        cls.__doc__ = "\n\n".join(filter(None, [summary, _describe_fields(cls)]))
        cls.__init__.__annotations__ = {}
        cls.__init__ = explains_keywords(cls.__init__)  # type: ignore[method-assign]
        cls.__setattr__ = _refuse_assignment  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        for key, annotation, members in _checks(type(self)):
            object.__setattr__(self, key, _as_one_of(members, key, getattr(self, key), annotation))

    @classmethod
    def from_table(cls, table: Any) -> Self:
        return cls._from_values(table)

    @classmethod
    def _from_values(cls, table: Any) -> Self:
        values = known_keys(table, _annotations(cls))
        for field in dataclasses.fields(cls):
            if field.name not in values and field.default is field.default_factory is dataclasses.MISSING:
                raise TimletError(f"the key {field.name!r} is missing")
        return cls(**values)

    def table(self) -> dict[str, Any]:
        """Every value, defaults included. TOML has no null, so `None` is left out, and must be the default."""
        values = {key: getattr(self, key) for key in _annotations(type(self))}
        for field in dataclasses.fields(self):
            if values[field.name] is None and field.default is not None:
                raise TimletError(f"level 1 can record {field.name} = None only if that is its default")
        return {key: _as_table(value) for key, value in values.items() if value is not None}


def replace_independent(settings: S, **changes: Any) -> S:
    """As `dataclasses.replace`, for values on which no other setting depends. Only those that differ are checked."""
    changes = {key: value for key, value in changes.items() if value != getattr(settings, key)}
    if not changes:
        return settings
    changed = copy.copy(settings)
    for key, annotation, members in _checks(type(settings)):
        if key in changes:
            vars(changed)[key] = _as_one_of(members, key, changes[key], annotation)
    return changed


class TypedSettings(Settings):
    """A family of settings, such as the layers, in which a table's `type` picks the class."""

    type: ClassVar[str] = ""
    _family: ClassVar[dict[str, Any]]
    # Patterns for the names of methods that a user may expect timlet to call, each with what to write in its place.
    _never_called: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls, type: str = "") -> None:
        super().__init_subclass__()
        if TypedSettings in cls.__bases__:
            cls._family = {}
        cls.type = type
        if not _is_built_in(cls):
            _check_methods_are_called(cls)
        if type:
            # A class may be defined anew, as in a notebook. But a built-in type must mean the same everywhere.
            if type in cls._family and _is_built_in(cls._family[type]) and not _is_built_in(cls):
                raise TimletError(f"timlet has a type {type!r} of its own, so give {cls.__name__} another")
            cls._family[type] = cls

    @staticmethod
    def _if_unknown() -> str:
        """The advice for an unknown type, in a family that users add to."""
        return ""

    @classmethod
    def types(cls) -> list[str]:
        return list(cls._family)

    @classmethod
    def from_table(cls, table: Any) -> Self:
        if isinstance(table, str):
            table = {"type": table}
        if not isinstance(table, Mapping):
            raise TimletError(f"expected a table with a type, not {reprlib.repr(table)}")
        key = spelled("type", table)
        if key is None:
            raise TimletError(f"the key 'type' is missing; {suggest('', cls._family)}")
        name = table[key] if table[key] in cls.types() else spelled(table[key], cls._family)
        if name is None:
            hint = suggest(table[key], cls._family)
            if advice := cls._if_unknown():  # a long list of types would hide that users can add theirs
                hint = f"{hint} Otherwise, {advice}" if hint.endswith("?") else advice
            raise TimletError(f"unknown type {table[key]!r}; {hint}")
        return cls._family[name]._from_values({k: v for k, v in table.items() if k != key})

    def own_code(self) -> dict[str, Callable[..., Any]]:
        """The user's classes and functions in it, by name. A run records a digest of each."""
        return {} if _is_built_in(type(self)) else {self.type: type(self)}

    def table(self) -> dict[str, Any]:
        return {"type": self.type, **super().table()}


def _check_methods_are_called(cls: type[TypedSettings]) -> None:
    """A method passes if the class's own code calls it."""
    ours = {name for base in cls.__mro__ if _is_built_in(base) for name in vars(base)}
    members = {
        name: member for base in cls.__mro__[::-1] if not _is_built_in(base) for name, member in vars(base).items()
    }
    methods = {name: member for name, member in members.items() if isinstance(member, FunctionType)}
    for name in methods:
        if any(name in _names_in(method.__code__) for other, method in methods.items() if other != name):
            continue
        for pattern, advice in cls._never_called.items():
            if name == pattern or (name not in ours and fnmatchcase(name, pattern)):
                raise TimletError(f"{cls.__name__}.{name} would never be called: {advice}")


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _as_table(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_table(item) for key, item in value.items()}
    return value.table() if isinstance(value, Settings) else msgspec.to_builtins(value)


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("timlet.")


def _read_annotations(cls: Any) -> dict[str, Any]:
    hints = get_type_hints(cls, include_extras=True)
    main_keys_first = sorted(dataclasses.fields(cls), key=lambda field: bool(field.kw_only))
    return {field.name: hints[field.name] for field in main_keys_first}


_annotations: Callable[[Any], dict[str, Any]] = functools.cache(_read_annotations)


def _read_checks(cls: Any) -> list[tuple[str, Any, list[Any]]]:
    return [(key, annotation, _members(annotation)) for key, annotation in _annotations(cls).items()]


# Taking the unions apart each time would be a large part of a small table's `fit`.
_checks: Callable[[Any], list[tuple[str, Any, list[Any]]]] = functools.cache(_read_checks)


def _bare(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def _members(annotation: Any) -> list[Any]:
    """A union's members, to be tried one by one. msgspec refuses some unions, and 0.23 crashes on others."""
    bare = _bare(annotation)
    if get_origin(bare) in (Union, UnionType):
        return [member for kind in get_args(bare) for member in _members(kind)]
    return [annotation]


def _description(annotation: Any) -> str | None:
    """What an annotation, or the first member of a union, says that it takes."""
    for kind in (annotation, *get_args(annotation)[:1]):
        for note in reversed(getattr(kind, "__metadata__", ())):
            if getattr(note, "description", None):
                return note.description
    return None


def _as_builtin(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise TimletError(f"a setting must be a number, text or a list of them, not {reprlib.repr(value)}")


def _letters(word: object) -> str:
    return re.sub(r"[-_ ]", "", str(word)).lower()
