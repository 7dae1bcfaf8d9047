"""Float and binary networks give timlet's bits at every layer, on the host and on a Cortex-M4."""

import pytest

from tests.deploy.c.firmware import assert_same_bytes
from tests.deploy.c.float_networks import side_by_side
from timlet.deploy.packing import pack


@pytest.mark.parametrize("seed", range(2))
def test_random_float_networks(seed, tmp_path):
    assert_same_bytes(*side_by_side(seed, ["image"] * 4 + ["sequence"] * 4 + ["sound"] * 2 + ["binary"]), tmp_path)


def test_random_packed_networks(tmp_path):
    network, x = side_by_side(0, ["binary"] * 6)
    assert_same_bytes(pack(network), x, tmp_path)
