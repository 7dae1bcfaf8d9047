import pytest

from timlet.datasets import cache


@pytest.fixture(autouse=True)
def array_cache(tmp_path, monkeypatch):
    """Each test has a cache of arrays of its own, but shares the compiled kernels."""
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / ".arrays")
    return cache.folder()
