"""Files of arrays, and sources of one's own."""

import io
import tarfile
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

import timlet
from tests.datasets.support import dense_network, trained, whole
from tests.support import linux_only, newest, small_trainer, write_idx
from timlet import TimletError, datasets
from timlet import layers as L
from timlet.datasets import hdf5, named
from timlet.support import mapped_files

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(0, 256, (12, 4, 5, 3), np.uint8), np.arange(12) % 3
PLANAR = X.transpose(0, 3, 1, 2).copy()


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)


def test_the_file_format_changes_no_bit(digits, monkeypatch):
    monkeypatch.setattr(mapped_files, "BYTES_IN_MEMORY", 100)
    x, y = digits.train
    Path("idx").mkdir()
    write_idx("idx/train-images-idx3-ubyte.gz", x[..., 0])
    write_idx("idx/train-labels-idx1-ubyte.gz", y)
    np.savez("d.npz", x_train=x.astype(np.float64), y_train=np.eye(10)[y])
    np.save("x.npy", np.asfortranarray(x))
    np.save("y.npy", y[:, None] + 1)
    write_hdf5("caffe.h5", {"data": x.transpose(0, 3, 1, 2).astype(">f4"), "label": y.astype(np.float32)})
    write_hdf5("packed.hdf5", {"train/images": x, "train/labels": y}, compression="gzip")
    header = ",".join(["label", *(f"pixel{n}" for n in range(64))])
    np.savetxt("d.csv", np.c_[y, x.reshape(-1, 64)], "%d", ",", header=header, comments="")
    own = datasets.load(list(zip(x, y, strict=True)))
    sources = ["idx", "d.npz", "x.npy", "caffe.h5", "packed.hdf5", "d.csv", own]
    for run, source in enumerate(sources):
        assert small_trainer(f"run{run}").fit(source, epochs=2).step == 20
    assert len({(newest(f"run{run}") / "level2.bin").read_bytes() for run in range(len(sources))}) == 1


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (("x", "y"), {}),
        (("arr_0", "arr_1"), {}),
        (("trainX", "trainY"), {}),
        (("train_set_x", "train_set_y"), {}),
        (("mnist-images", "mnist-labels"), {}),
        (("spectra", "target"), {}),
        (("train_spectra", "train_kind"), {"samples": "spectra", "label": "kind"}),
    ],
)
def test_arrays_under_the_names_that_they_come_in(names, options):
    arrays = dict(zip(names, (X, Y), strict=True))
    np.savez("d.npz", **arrays)
    write_hdf5("d.H5", arrays)
    for source in ("d.npz", "d.H5"):
        x, y = datasets.load(source, **options).train
        assert np.array_equal(x, X)
        assert np.array_equal(y, Y)


def test_npy_files_find_their_labels():
    for name, values in {"X_train": X, "y_train": Y, "X_test": X[:2], "y_test": Y[:2], "other": Y[::-1]}.items():
        np.save(name, values)
    assert [len(split) for split in datasets.load(".").splits.values()] == [12, 2]
    assert np.array_equal(datasets.load("X_train.npy").train.y, Y)
    assert np.array_equal(datasets.load("X_train.npy", label="other.npy").train.y, Y[::-1])
    with pytest.raises(TimletError, match=r"X_train\.npy and y_test\.npy: there are 12 samples but 2 labels"):
        datasets.load("X_train.npy", label="y_test.npy")
    with pytest.raises(TimletError, match=r"other\.npy: the samples have no labels"):
        whole("other.npy", [1], 3)


def test_channels_first_by_proof_or_by_option():
    np.savez("planar.npz", x=PLANAR, y=Y)
    np.savetxt("planar.csv", np.c_[PLANAR.reshape(12, -1), Y], "%d", ",")
    assert np.array_equal(whole("planar.npz", X.shape[1:], 3)[0], X)
    assert np.array_equal(whole("planar.csv", X.shape[1:], 3, label=-1, channels_first=True)[0], X)
    np.savez("cube.npz", x=PLANAR[..., :3, :3], y=Y)
    assert np.array_equal(whole("cube.npz", (3, 3, 3), 3)[0], PLANAR[..., :3, :3])
    assert np.array_equal(whole("cube.npz", (3, 3, 3), 3, channels_first=True)[0], X[:, :3, :3])

    network = trained(datasets.load("planar.csv", label=-1, channels_first=True), 3, input_shape=X.shape[1:])
    np.save("one.npy", PLANAR[0])
    for source, count in (("planar.csv", 12), ("planar.npz", 12), ("one.npy", 1), (X, 12)):
        assert np.array_equal(timlet.predict(network, source)[0].outputs, network.predict(X[:count]))


def test_files_that_claim_more_than_they_hold_are_refused():
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    with pytest.raises(TimletError, match=r"x\.npy: it is cut short"):
        datasets.load("x.npy")
    for options in ({}, {"chunks": (1, 1000)}):
        with h5py.File("d.h5", "w") as file:
            file.create_dataset("data", (10**6, 10**6), "f4", **options)
        with pytest.raises(TimletError, match=r"d\.h5: data: it claims 1000000x1000000 values"):
            datasets.load("d.h5")


def test_an_hdf5_file_leads_to_no_other_file():
    Path("private").write_bytes(bytes(8))
    with h5py.File("d.h5", "w") as file:
        file.create_dataset("data", (8,), "u1", external=[("private", 0, 8)])
    with pytest.raises(TimletError, match="is not in the file, but in external storage"):
        datasets.load("d.h5")
    Path("d.h5").write_bytes(Path("d.h5").read_bytes()[:300])
    with pytest.raises(TimletError, match=r"d\.h5: the HDF5 file is cut short or damaged"):
        datasets.load("d.h5")


def test_nothing_is_unpickled():
    np.save("x.npy", X.astype(object))
    Path("cifar").mkdir()
    for name in ("d.pkl", "cifar/data_batch_1"):
        Path(name).write_bytes(b"\x80\x04.")
    for source in ("x.npy", "d.pkl", "cifar"):
        with pytest.raises(TimletError, match="never unpickles"):
            datasets.load(source)


@pytest.mark.parametrize("source", ["x.npy", "plain.h5", "chunked.h5"])
def test_large_files_stream(source, monkeypatch):
    monkeypatch.setattr(mapped_files, "BYTES_IN_MEMORY", 1 << 20)
    monkeypatch.setattr(hdf5, "_BYTES_AT_ONCE", 1 << 20)
    x, y = RANDOM.integers(0, 256, (4000, 3, 40, 50), np.uint8), np.arange(4000) % 2
    np.save("x.npy", x)
    np.save("y.npy", y)
    write_hdf5("plain.h5", {"data": x, "label": y})
    write_hdf5("chunked.h5", {"data": x, "label": y}, chunks=True)
    in_memory = trained(datasets.load((x, y)), 2, input_shape=(40, 50, 3))
    tracemalloc.start()
    try:
        streamed = trained(datasets.load(source), 2, input_shape=(40, 50, 3))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(streamed.parameters["dense1/weights"], in_memory.parameters["dense1/weights"])
    assert peak < 0.8 * x.nbytes  # most of it is the network's own buffers


def cifar_records(images, *labels):
    return np.c_[(*labels, images.transpose(0, 3, 1, 2).reshape(len(images), -1))].astype(np.uint8).tobytes()


@pytest.mark.parametrize(
    ("name", "label", "expected"), [("cifar10", None, Y), ("CIFAR-100", None, Y + 50), ("cifar100", "coarse", Y)]
)
def test_cifar_as_a_folder_a_file_an_archive_and_by_name(name, label, expected, monkeypatch):
    images = RANDOM.integers(0, 256, (12, 32, 32, 3), np.uint8)
    if name == "cifar10":
        files = {f"data_batch_{n + 1}.bin": cifar_records(images[6 * n :][:6], Y[6 * n :][:6]) for n in range(2)}
        files |= {"test_batch.bin": cifar_records(images, Y), "batches.meta.txt": b"a\nb\nc\n\n"}
    else:
        files = dict.fromkeys(["train.bin", "test.bin"], cifar_records(images, Y, Y + 50))
        files[f"{label or 'fine'}_label_names.txt"] = b"a\nb\nc\n"
    Path("set").mkdir()
    archive = f"cifar-{10 if name == 'cifar10' else 100}-binary.tar.gz"
    with tarfile.open(archive, "w:gz") as packed:
        for file, content in files.items():
            Path("set", file).write_bytes(content)
            packed.addfile(packed.gettarinfo(f"set/{file}"), io.BytesIO(content))
    monkeypatch.setattr(named, "download", lambda *_: Path())
    test_file = next(Path("set").glob("test*"))
    for source in ("set", archive, name, test_file):
        data = datasets.load(source, label=label)
        assert data.classes == ("a", "b", "c")
        for x, y in data.splits.values():
            assert np.array_equal(x, images)
            assert np.array_equal(y, expected)
    test_file.write_bytes(test_file.read_bytes()[:-1])
    with pytest.raises(TimletError, match=f"set: {test_file.name}: .* not whole CIFAR records"):
        datasets.load("set", label=label)


class Own:
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 12

    def __getitem__(self, position):
        return self.item(position)


def weights_after(data, *y):
    network = dense_network(X.shape[1:], 3)
    timlet.Trainer(network, timlet.Adam(), 5).fit(data, *y, epochs=2, progress=False)
    return network.parameters["dense1/weights"].tobytes()


@pytest.mark.parametrize(
    "item",
    [lambda n: (X[n], Y[n]), lambda n: [PLANAR[n], "abc"[Y[n]]], lambda n: {"image": X[n].tolist(), "label": Y[n]}],
)
def test_a_source_of_ones_own_trains_as_its_arrays_do(item):
    assert weights_after(Own(item)) == weights_after(X, Y)


def test_a_pytorch_dataset(torch):
    assert weights_after(torch.utils.data.TensorDataset(torch.tensor(PLANAR), torch.tensor(Y))) == weights_after(X, Y)


def test_faults_in_a_source_of_ones_own(capsys):
    with pytest.raises(TimletError, match="item 7 has the shape 3x5x3, but item 0 has 4x5x3"):
        weights_after(Own(lambda n: (X[n, int(n == 7) :], 0)))
    with pytest.raises(TimletError, match="sample 7 holds inf"):
        weights_after(Own(lambda n: (X[n] + 1e60 * (n == 7), 0)))
    weights_after(Own(lambda n: (RANDOM.random(X.shape[1:]), 0)))
    assert "can't be resumed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("stored", "channels_first", "axes"),
    [
        ((3, 5, 6), None, (1, 2, 0)),
        ((1, 5, 6), None, (1, 2, 0)),
        ((3, 5, 3), None, (0, 1, 2)),
        ((3, 5, 6), False, (0, 1, 2)),
        ((6, 20), True, (1, 0)),
    ],
)
def test_an_input_shape_that_comes_from_the_data_has_its_channels_last(stored, channels_first, axes):
    x = np.random.default_rng(0).random((4, *stored), np.float32)
    np.savez("d.npz", x=x, y=[0, 1, 0, 1])
    options = {} if channels_first is None else {"channels_first": channels_first}
    taken, _ = whole("d.npz", datasets.load("d.npz", **options).input_shape, 2, **options)
    assert np.array_equal(taken, [sample.transpose(axes) for sample in x])


def test_caffes_list_of_hdf5_files_is_not_taken_for_a_table():
    Path("train.txt").write_text("data/part 1.h5\ndata/part 2.h5\n")
    with pytest.raises(TimletError, match="it is a list of HDF5 files"):
        datasets.load("train.txt")


@pytest.mark.parametrize("cost", [L.MeanSquaredError(), L.SigmoidCost(), L.SoftmaxCost()])
@pytest.mark.parametrize(("x", "option"), [(X, None), (X[:, :3, :3], True)])
def test_targets_may_have_their_channels_first_too(cost, x, option):
    y, networks = np.eye(3)[x.argmax(-1)], []
    np.savez("planar.npz", x=x.transpose(0, 3, 1, 2), y=y.transpose(0, 3, 1, 2))
    for data in datasets.load((x, y)), datasets.load("planar.npz", channels_first=option):
        networks.append(timlet.Network([L.Conv2D(3, 1), cost], x.shape[1:]))
        timlet.Trainer(networks[-1], timlet.SGD()).fit(data, epochs=2)
    assert np.array_equal(*(network.parameters["conv1/weights"] for network in networks))
    assert timlet.evaluate(networks[1], "planar.npz") == timlet.evaluate(networks[0], (x, y))


@pytest.mark.parametrize("can_copy", [pytest.param(True, marks=linux_only), False])
def test_any_choice_of_streamed_samples_reads_as_numpy_indexes(can_copy, monkeypatch):
    monkeypatch.setattr(mapped_files, "BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(mapped_files, "is_available", lambda: can_copy)
    random = np.random.default_rng(0)
    np.save("x.npy", x := random.normal(size=(50, 3, 2)))
    streamed = datasets.load_samples("x.npy")
    assert not isinstance(streamed, np.ndarray)
    for _ in range(200):
        low, high = np.sort(random.integers(-50, 50, 2))
        some = random.integers(low, high + 1, random.integers(30))
        for chosen in some, slice(low, high), slice(high, low, -1), slice(low, high, 3):
            np.testing.assert_array_equal(streamed[chosen], x[chosen], strict=True)
