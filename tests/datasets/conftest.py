import pytest

from timlet.cli import main
from timlet.datasets import cache


@pytest.fixture(autouse=True)
def array_cache(tmp_path, monkeypatch):
    """Each test has a cache of arrays of its own, but shares the compiled kernels."""
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / ".arrays")
    return cache.folder()


@pytest.fixture
def cli(capsys):
    def run(line, status=0):
        capsys.readouterr()
        returned, printed = main(line.split()), capsys.readouterr()
        assert returned == status, printed
        return printed

    return run
