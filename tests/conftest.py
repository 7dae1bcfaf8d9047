import ctypes
import os
import sys
from pathlib import Path

import pytest

import timlet
from timlet.cli import main
from timlet.datasets.named import DEBIAN_FASHION_MNIST
from timlet.kernels.runtime import cache

pytest.register_assert_rewrite("tests.support")

if sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version"):
    vars(sys.modules["_winapi"]).pop("CopyFile2", None)  # Wine 8 aborts on it, and shutil can do without


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TIMLET_TESTS_MUST_RUN"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True, scope="session")
def _no_note_about_compiling():
    """It comes once in a process, and would otherwise land in the output of whichever test is first."""
    cache._announce_compiling()


@pytest.fixture(autouse=True)
def _own_folder_and_threads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    timlet.set_threads(None)


@pytest.fixture(scope="session")
def digits():
    return timlet.datasets.load("digits")


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs a line, or a list of words, in a terminal of 80 columns, and gives what it printed."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(line, status=0):
        capsys.readouterr()
        try:
            returned = main(line.split() if isinstance(line, str) else list(map(str, line)))
        except SystemExit as stop:
            returned = stop.code
        printed = capsys.readouterr()
        assert returned == status, printed
        return printed

    return run


def _peer(name):
    return pytest.importorskip(name, reason=f"{name} is not installed; `make peers` installs it")


@pytest.fixture(scope="session")
def torch():
    module = _peer("torch")
    module.set_num_threads(1)
    return module


@pytest.fixture(scope="session")
def keras(torch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_BACKEND", "torch")
        return _peer("keras")


@pytest.fixture(scope="session")
def twin(torch):
    from tests import torch_twin

    return torch_twin


@pytest.fixture
def fashion_mnist():
    if not DEBIAN_FASHION_MNIST.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    return "fashion-mnist"


@pytest.fixture
def real_files():
    folder = Path(__file__).parents[2] / "shared" / "real"
    if not folder.is_dir():
        pytest.skip("there is no ../shared/real beside the checkout")
    return folder
