import functools

import pytest

from tests.deploy.networks import float_network, in_int8


@pytest.fixture(scope="session")
def quantised():
    """From a name in SHAPES to an int8 network, and samples of which some saturate it."""

    @functools.cache
    def make(name):
        network, x = float_network(name)
        return in_int8(network, x, per_channel=name == "ds_cnn"), x[:4] * 1.6

    return make
