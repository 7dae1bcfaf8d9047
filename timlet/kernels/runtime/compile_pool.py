"""Compile the kernels that the cache lacks on all cores.

numba compiles one function at a time, so the others go to new processes, which put their code in the cache. Those run
this module, and never the user's script. Nothing depends on them: what they leave undone is compiled when it is loaded.
"""

import contextlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from timlet.kernels.runtime import cache
from timlet.kernels.runtime.language import KERNELS, Kernel
from timlet.support.threads import thread_count

_KERNELS_PER_WORKER = 4  # which take as long to compile as it takes to start
_MOST_WORKERS = 7  # each takes about 200 MB, and more would only wait for the slowest kernel
_LONGEST_WAIT = 60  # seconds for a worker's last kernel
_ORDERS = "orders.json"


def compile_missing(kernels: Iterable[Kernel[...]]) -> None:
    """Share out the compiling of those that are not cached, if they are enough to be worth it."""
    missing = [kernel for kernel in dict.fromkeys(kernels) if not cache.is_at_hand(kernel)]
    workers = min(thread_count() - 1, len(missing) // _KERNELS_PER_WORKER, _MOST_WORKERS)
    if workers < 1 or not _can_start_python():
        return
    missing.sort(key=lambda kernel: -len(kernel.parameters))  # roughly the slowest first
    with contextlib.suppress(OSError, subprocess.TimeoutExpired), _workers_for(missing, workers) as claims:
        for kernel in missing:
            if _claim(claims, kernel):
                cache.address_of(kernel)


def _can_start_python() -> bool:
    """In a frozen or an embedding program, `sys.executable` would start that program again."""
    return not getattr(sys, "frozen", False) and Path(sys.executable or "").name.lower().startswith("python")


@contextlib.contextmanager
def _workers_for(kernels: list[Kernel[...]], count: int) -> Iterator[Path]:
    """Gives the folder of claims, and waits for the workers at the end. It raises if the cache can't be written."""
    orders = {
        "modules": [name for name in list(sys.modules) if name.startswith("timlet.kernels.")],
        "files": {kernel.name: str(cache.path_of(kernel)) for kernel in kernels},
    }
    cache.cache_folder().mkdir(parents=True, exist_ok=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=cache.cache_folder()))
        Path(folder, _ORDERS).write_text(json.dumps(orders))
        command, quiet, workers = [sys.executable, "-P", "-m", __name__, folder], subprocess.DEVNULL, []
        for _ in range(count):
            worker = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, env=environment)
            stack.enter_context(worker)
            stack.callback(worker.kill)
            workers.append(worker)
        yield Path(folder)
        for worker in workers:
            worker.wait(_LONGEST_WAIT)


def _claim(claims: Path, kernel: Kernel[...]) -> bool:
    """Whether this process is the first to ask for a kernel."""
    try:
        (claims / kernel.name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _work(claims: Path) -> None:
    """Compile the kernels that importing makes, if their source and their target are the same here."""
    orders = json.loads((claims / _ORDERS).read_text())
    for module in orders["modules"]:
        importlib.import_module(module)
    for name, file in orders["files"].items():
        if (kernel := KERNELS.get(name)) and cache.path_of(kernel) == Path(file) and _claim(claims, kernel):
            cache.address_of(kernel)


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
    os._exit(0)  # somebody is waiting, and numba is slow to shut down
