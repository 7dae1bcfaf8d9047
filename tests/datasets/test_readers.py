import functools
import gzip
import hashlib
import http.server
import threading
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import write_idx
from timlet import TimletError, datasets
from timlet.datasets import named

X = np.arange(5 * 3 * 2, dtype=np.uint8).reshape(5, 3, 2)
Y = np.array([3, 1, 4, 1, 5], np.uint8)


def assert_is_the_sample_data(split):
    assert np.array_equal(split.x, X)
    assert np.array_equal(split.y, Y)


def test_digits_has_a_fixed_split_with_every_class(digits):
    splits = digits.train, digits.validation, digits.test
    assert [len(split) for split in splits] == [1261, 181, 355]
    assert all(set(split.y) == set(range(10)) for split in splits)
    assert len({sample.tobytes() for split in splits for sample in split.x}) == 1797
    assert digits.train.x[0, 0, :, 0].tolist() == [0, 0, 5, 13, 9, 1, 0, 0]


@pytest.mark.parametrize(
    "name",
    ["train-{}-idx{}-ubyte", "train-{}-idx{}-ubyte.gz", "train-{}.idx{}-ubyte", "EMNIST_Train_{}_IDX{}_ubyte.GZ"],
)
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_idx_files_under_the_names_that_they_come_in(name, dtype):
    write_idx(name.format("images", 3), X.astype(dtype))
    write_idx(name.format("labels", 1), Y)
    Path("._" + name.format("images", 3)).write_text("macOS leaves these")
    for source in (".", name.format("images", 3)):
        data = datasets.load(source)
        assert_is_the_sample_data(data.train)
        assert (data.train.x.dtype, data.validation, data.test) == (dtype, None, None)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-1], "promises 5x3x2 values in 30 bytes, but only 29 follow"),
        (lambda content: content + b"x", "but more follow"),
        (lambda content: content[:4] + b"\xff" * 12, "but only 0 follow"),
        (lambda content: content[:6], "promises"),
        (lambda content: gzip.compress(content)[:-9], "gzip data is cut short"),
        (lambda content: b"a,b\n1,2\n", "it doesn't start as an IDX file does"),
        (lambda content: content[:7] + b"\4" + content[8:-6], "4 samples but 5 labels"),
    ],
)
def test_a_damaged_idx_file_is_named(damage, message):
    images = Path("train-images-idx3-ubyte")
    write_idx(images, X)
    write_idx("train-labels-idx1-ubyte", Y)
    images.write_bytes(damage(images.read_bytes()))
    with pytest.raises(TimletError, match=f"^{images}.*{message}"):
        datasets.load(".")


def test_idx_images_need_their_labels_and_a_folder_holds_one_data_set():
    write_idx("a-train-images-idx3-ubyte", X)
    with pytest.raises(TimletError, match="its labels are missing"):
        datasets.load(".")
    write_idx("b-train-images-idx3-ubyte", X)
    with pytest.raises(TimletError, match="more than one data set"):
        datasets.load(".")


@pytest.mark.parametrize("keys", [("x_train", "y_train"), ("X_train", "Y_train"), ("train_x", "train_y")])
def test_npz_splits(keys):
    np.savez_compressed("d.npz", **dict(zip(keys, (X, Y), strict=True)), x_test=X[:2], y_test=Y[:2], classes=["a", "b"])
    data = datasets.load("d.npz")
    assert_is_the_sample_data(data.train)
    assert (data.validation, len(data.test), data.classes) == (None, 2, ("a", "b"))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X, "b": Y}, "expected samples in an array such as x_train or data, but it holds a, b"),
        ({"x_train": X, "y_train": Y, "x_val": X}, "it has x_val, but no labels for the validation split"),
        ({"x_train": X, "y_train": Y[:4]}, "x_train and y_train: there are 5 samples but 4 labels"),
        ({"x_train": X.astype(object), "y_train": Y}, "it holds Python objects, which timlet never unpickles"),
    ],
)
def test_a_bad_npz_is_explained(arrays, message):
    np.savez("d.npz", **arrays)
    with pytest.raises(TimletError, match=f"^d.npz: {message}"):
        datasets.load("d.npz")


def test_npz_arrays_that_are_not_used_are_named(capsys):
    np.savez("d.npz", x_train=X, y_train=Y, x_tst=X, classes=["é".encode()])
    assert datasets.load("d.npz").classes == ("é",)
    assert capsys.readouterr().err == "d.npz: not used: x_tst\n"


def test_samples_to_predict_for_need_no_labels():
    np.savez("d.npz", X)
    assert np.array_equal(datasets.load_samples("d.npz"), X)


def test_a_damaged_npz_gives_only_our_error():
    np.savez_compressed("d.npz", x_train=X, y_train=Y)
    content, refused = Path("d.npz").read_bytes(), 0
    network = timlet.Network([timlet.layers.Dense(int(Y.max()) + 1), timlet.layers.SoftmaxCost()], X.shape[1:])
    for position in range(len(content)):
        Path("d.npz").write_bytes(content[:position] + bytes([content[position] ^ 0x41]) + content[position + 1 :])
        try:
            data = datasets.load("d.npz")
            if data.train.y is None:  # a damaged directory can hide the labels, and then training must refuse
                assert np.array_equal(data.train.x, X)
                timlet.Trainer(network, timlet.SGD()).fit(data, epochs=1)
            assert_is_the_sample_data(data.train)
        except TimletError:
            refused += 1
    assert refused > len(content) // 2


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(TimletError, match=r"no such file or folder, .* did you mean 'fashion-mnist'"):
        datasets.load("fashon-mnist")


@pytest.fixture
def mnist_server(tmp_path, monkeypatch):
    """A server on this machine that stands in for MNIST's."""
    folder = tmp_path / "served"
    folder.mkdir()
    for name in named._MNIST_SHA256:
        write_idx(folder / name, X if "images" in name else Y)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(named, "_MNIST_URL", f"http://127.0.0.1:{server.server_port}/")
        checksums = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
        monkeypatch.setattr(named, "_MNIST_SHA256", checksums)
        yield folder
        server.shutdown()


def test_a_download_happens_once(mnist_server):
    assert_is_the_sample_data(datasets.load("mnist").train)
    for file in mnist_server.iterdir():
        file.unlink()
    assert_is_the_sample_data(datasets.load("MNIST").test)


def test_a_download_that_fails_its_checksum_is_not_kept(mnist_server):
    write_idx(mnist_server / "t10k-labels-idx1-ubyte.gz", Y[::-1])
    with pytest.raises(TimletError, match=r"t10k-labels-idx1-ubyte\.gz \(what arrived fails its checksum\)"):
        datasets.load("mnist")
    assert not list(Path("cache").rglob("t10k-labels*"))


def test_the_real_mnist_test_set(real_files):
    data = timlet.datasets.load(real_files / "data")
    assert (data.train, data.test.x.shape) == (None, (10000, 28, 28))
    assert data.test.y[:10].tolist() == [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]
    for file in (real_files / "data").glob("t10k-*"):
        assert hashlib.sha256(file.read_bytes()).hexdigest() == named._MNIST_SHA256[file.name]
