import pytest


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
