"""The data sets that have a name."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from timlet.codec.dataset import NAMED_SETS, Dataset, Split
from timlet.datasets import cifar, idx
from timlet.errors import TimletError
from timlet.support.messages import option, say
from timlet.support.paths import cache_folder

_DIGIT_NAMES = tuple("0123456789")

_MNIST_URL = "https://storage.googleapis.com/cvdf-datasets/mnist/"
_MNIST_SHA256 = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}

_FASHION_URL = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"
_FASHION_SHA256 = {
    "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
}
_FASHION_NAMES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

_CIFAR_URL = "https://www.cs.toronto.edu/~kriz/"
_CIFAR_SHA256 = {
    "cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    "cifar-100-binary.tar.gz": "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
}


def _digits() -> Dataset:
    """The set that ships with timlet. Of every ten samples of a class, two are for testing and one for validation."""
    rows = np.loadtxt(Path(__file__).parent / "digits_data" / "digits.csv.gz", np.uint8, delimiter=",")
    x, y = rows[:, :-1].reshape(-1, 8, 8, 1), rows[:, -1]
    turn = np.empty(len(y), int)
    for digit in range(10):
        turn[y == digit] = np.arange(np.count_nonzero(y == digit)) % 10
    test, validation = turn % 5 == 4, turn == 2
    train, held_out, tested = (Split(x[chosen], y[chosen]) for chosen in (~(test | validation), validation, test))
    return Dataset(train, held_out, tested, _DIGIT_NAMES)


def _mnist() -> Dataset:
    return replace(idx.read_folder(download("mnist", _MNIST_URL, _MNIST_SHA256)), classes=_DIGIT_NAMES)


def _fashion_mnist() -> Dataset:
    installed = all((DEBIAN_FASHION_MNIST / name).is_file() for name in _FASHION_SHA256)
    folder = DEBIAN_FASHION_MNIST if installed else download("fashion-mnist", _FASHION_URL, _FASHION_SHA256)
    return replace(idx.read_folder(folder), classes=_FASHION_NAMES)


def _cifar(classes: int, label: object = None) -> Dataset:
    archive = f"cifar-{classes}-binary.tar.gz"
    return cifar.read(download(f"cifar{classes}", _CIFAR_URL, {archive: _CIFAR_SHA256[archive]}) / archive, label)


def download(name: str, url: str, sha256: Mapping[str, str]) -> Path:
    """The folder in the user's cache that holds these files, each checked. Only what is missing is fetched."""
    import pooch  # slow to import

    folder = cache_folder("datasets") / name
    pooch.get_logger().setLevel("WARNING")
    for file, checksum in sha256.items():
        if not (folder / file).exists():
            say(f"Downloading {url}{file}")
        try:
            pooch.retrieve(url + file, f"sha256:{checksum}", file, folder)
        except (OSError, ValueError) as error:
            cause = "what arrived fails its checksum" if type(error) is ValueError else type(error).__name__
            raise TimletError(
                f"{name}: could not download {url}{file} ({cause}). You can also put that file in {folder}"
            ) from error
    return folder


NAMES: Mapping[str, Callable[..., Dataset]] = dict(
    zip(NAMED_SETS, (_digits, _mnist, _fashion_mnist, partial(_cifar, 10), partial(_cifar, 100)), strict=True)
)


def read(name: str, label: object) -> Dataset:
    if label is not None and name != "cifar100":
        raise TimletError(f"{name}: it has one set of labels, so there is none to choose with {option('label')}")
    return NAMES[name]() if label is None else NAMES[name](label)
