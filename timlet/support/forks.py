"""Keep timlet usable in a forked child. It has only the thread that forked, so no lock that another held comes free."""

import logging  # noqa: F401, so that its lock is taken after ours: a thread that we wait for may need it
import os
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")
_actions: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


def in_each_child(owner: T, action: Callable[[T], None]) -> None:
    """Call `action(owner)` in every child that is forked while `owner` lives."""
    _actions[owner] = action


def lock_that_forks_wait_for() -> AbstractContextManager[Any]:
    """A lock for work that a child could neither finish nor start again. It lasts as long as the process."""
    lock = threading.RLock()
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def _renew_cached_properties() -> None:
    """Before Python 3.12, each has a lock that all instances share."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("timlet.") and module]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for attribute in (attribute for cls in classes for attribute in vars(cls).values()):
        if isinstance(attribute, cached_property):
            vars(attribute)["lock"] = threading.RLock()


def _start_child() -> None:
    for owner, action in list(_actions.items()):
        action(owner)
    if sys.version_info < (3, 12):
        _renew_cached_properties()


os.register_at_fork(after_in_child=_start_child)
