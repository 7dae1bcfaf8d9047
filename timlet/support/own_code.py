"""A user's own classes and functions: digests of their code, and finding a function again by its name.

A digest is taken from the instructions that are running, since the file may have been edited since, and code that was
typed at a prompt has none. So comments, docstrings and layout don't count, and each release of Python has its own.
"""

import dis
import functools
import inspect
import sys
import sysconfig
from bisect import bisect_left
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import xxhash

from timlet.errors import TimletError
from timlet.support.messages import either, option

# These follow the layout, or whether a module was imported in the same cell of a notebook.
_IDLE = {"NOP", "EXTENDED_ARG", "PUSH_NULL"}
_SAME_AS = {"LOAD_METHOD": "LOAD_ATTR"}
_CONSTANTS = type(None), bool, int, float, complex, str, bytes, type(...)

_functions_by_name: dict[str, Callable[..., Any]] = {}
_imported: list[ModuleType] = []


def code_digest(subject: type | Callable[..., Any]) -> str:
    """Of a class or a function, with the constants and the user's other code that it names, as in `3.12:9f...`."""
    words = _Walk(getattr(subject, "__module__", None) or "").words(subject, is_root=True)
    return f"{sys.version_info.major}.{sys.version_info.minor}:{xxhash.xxh3_64_hexdigest(ascii(list(words)).encode())}"


def are_comparable(digest: str, other: str) -> bool:
    return digest.partition(":")[0] == other.partition(":")[0]


def name_of(function: Callable[..., Any]) -> str:
    """What a checkpoint calls a function. From now on, `find_function` gives this one for that name."""
    named = function.func if isinstance(function, functools.partial) else function
    name = getattr(named, "__name__", type(named).__name__)
    _functions_by_name[name] = function
    return name


def offer_functions(module: ModuleType) -> None:
    """Let `find_function` look in this module, even if it is installed."""
    _imported.append(module)


def find_function(name: str) -> Callable[..., Any]:
    """The function that a checkpoint or a recipe names. A file can import nothing, and reach no library's function."""
    if known := _functions_by_name.get(name):
        is_global = isinstance(known, FunctionType) and known.__qualname__ == name
        return known.__globals__.get(name, known) if is_global else known  # a notebook may have defined it anew
    own = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType) and _is_own(module)]
    for modules in (_imported, [sys.modules["__main__"]], own):
        found = {module.__name__: vars(module).get(name) for module in modules}
        found = {place: f for place, f in found.items() if isinstance(f, FunctionType) and f.__module__ == place}
        if len(found) > 1:
            raise TimletError(f"the function {name} is defined in both {' and '.join(found)}; import only one")
        if function := next(iter(found.values()), None):
            return function
    if not name.isidentifier():
        raise TimletError(f"the function {name} has no name to be found by, so run the script that made it again")
    how = either(python="import its module", shell=f"name its module with {option('modules')}")
    raise TimletError(f"the function {name} is not known; define it first, or {how}")


def _is_own(module: ModuleType) -> bool:
    """Whether it is neither installed nor a part of Python or of timlet."""
    file = vars(module).get("__file__")
    if not isinstance(file, str) or str(vars(module).get("__name__")).partition(".")[0] == "timlet":
        return False
    return not file.startswith(_standard_library()) and not {"site-packages", "dist-packages"} & set(Path(file).parts)


@functools.cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib")


class _Walk:
    """Spells out code as words. Of what can change while a program runs, such as a list, only the name counts."""

    def __init__(self, module: str) -> None:
        self._package = module.partition(".")[0]
        self._seen: set[int] = set()

    def words(self, value: Any, is_root: bool = False) -> Iterator[object]:
        if isinstance(value, _CONSTANTS):
            yield value
        elif isinstance(value, tuple):
            yield [list(self.words(item)) for item in value]
        elif isinstance(value, frozenset):
            yield sorted(ascii(list(self.words(item))) for item in value)
        elif isinstance(value, CodeType):
            yield from self._instructions(value)
        elif isinstance(value, functools.partial):
            yield from self.words((value.func, value.args, tuple(value.keywords.items())))
        elif isinstance(value, MethodType):
            yield from self.words(value.__func__)
        elif isinstance(value, type) or _functions_in(value):
            yield from self._definition(value)
        elif is_root:  # an object that can be called
            yield from self.words(type(value))

    def _definition(self, value: Any) -> Iterator[object]:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if not isinstance(value, type):
            for function in _functions_in(value):
                yield from self._function(function) if self._follows(function.__module__) else [function.__qualname__]
            return
        for base in value.__mro__:
            if not self._follows(base.__module__):
                continue
            settings = vars(base).get("__dataclass_fields__", ())  # level 1 has their values
            for name, member in sorted(vars(base).items()):
                is_code = bool(_functions_in(member))
                if name not in settings and (is_code or not name.startswith("__")) and not _is_generated(member):
                    yield name, list(self.words(member))

    def _function(self, function: FunctionType) -> Iterator[object]:
        code = function.__code__
        yield from self.words((code, function.__defaults__, tuple((function.__kwdefaults__ or {}).items())))
        steps = [step for each in _nested(code) for step in dis.get_instructions(each)]
        assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        used = {step.argval: function.__globals__.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            used[name] = None if cell == type(cell)() else cell.cell_contents
        attributes = sorted({name for each in _nested(code) for name in each.co_names})
        for name, value in used.items():
            if isinstance(value, ModuleType) and _is_own(value):
                yield from self.words(tuple(vars(value).get(attribute) for attribute in attributes))
            elif name not in assigned:
                yield from self.words(value)

    def _instructions(self, code: CodeType) -> Iterator[object]:
        steps = [step for step in dis.get_instructions(code) if step.opname not in _IDLE]
        offsets = [step.offset for step in steps]
        for step in steps:
            argument = bisect_left(offsets, step.argval) if step.opcode in dis.hasjrel else step.argval
            if step.opcode in dis.hasconst:
                argument = code.co_consts[step.arg or 0]
            yield _SAME_AS.get(step.opname, step.opname), list(self.words(argument))

    def _follows(self, name: str | None) -> bool:
        package, module = (name or "").partition(".")[0], sys.modules.get(name or "")
        return package != "timlet" and (package == self._package or module is None or _is_own(module))


def _functions_in(member: Any) -> list[FunctionType]:
    """The Python functions behind a function, a property, or what a decorator has made of one."""
    inner = [member.fget] if isinstance(member, property) else [member, inspect.getattr_static(member, "func", None)]
    if isinstance(member, staticmethod | classmethod):
        inner.append(member.__func__)
    inner.append(inspect.getattr_static(member, "__wrapped__", None))
    return [each for each in inner if isinstance(each, FunctionType)]


def _is_generated(member: Any) -> bool:
    """Whether timlet or `dataclass` put it in the class."""
    name = getattr(member, "__name__", "") if isinstance(member, FunctionType) else ""
    return name in ("__repr__", "__eq__", "__hash__", "__delattr__", "__annotate__", "_replace") or (
        name == "__init__" and member.__code__.co_filename == "<string>"
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
