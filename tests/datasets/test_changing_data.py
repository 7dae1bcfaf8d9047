"""Data that changes while it is in use. A fault here may end the process with SIGBUS or SIGSEGV."""

import contextlib
import itertools
import os
import pickle
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import timlet
from tests.datasets.support import dense_network
from tests.support import linux_only, needs_posix
from timlet import TimletError, datasets
from timlet.codec.targets import classes as label_checks
from timlet.support import arrays
from timlet.support import mapped_files as file_arrays
from timlet.support import mapped_files as guarded_copy

X = np.random.default_rng(0).normal(size=(60, 700)).astype(np.float32)
Y = (np.arange(60) % 3).astype(np.int32)
FORMS = ["x.npy", "d.h5", pytest.param("memmap", marks=linux_only)]  # only there can a mapping be guarded


@pytest.fixture(params=[True, False], ids=["guarded copies", "plain reads"])
def streaming(monkeypatch, request):
    if not request.param and request.node.callspec.params.get("form") != "memmap":
        monkeypatch.setattr(guarded_copy, "is_available", lambda: False)
    monkeypatch.setattr(file_arrays, "BYTES_IN_MEMORY", 1000)


def fit(*data, change=lambda: None, run_dir=None, shape=(700,), cost=None, **options):
    """The weights after three epochs, with a change after the first."""
    changes = [change]  # what a list holds is no part of the code that a resume compares

    class Meddler(timlet.Callback, type="meddler"):
        def after_epoch(self, run):
            if len(run.history) == 1:
                changes[0]()

    network = dense_network(shape, 3, cost)
    trainer = timlet.Trainer(network, timlet.Adam(), 16, run_dir, callbacks=[Meddler()])
    trainer.fit(*data, epochs=3, progress=False, save_every=1, **options)
    return network.parameters["dense1/weights"].tobytes()


def saved(form):
    """What `fit` takes, and the file that holds the samples."""
    np.save("x.npy", X)
    np.save("y.npy", Y)
    with h5py.File("d.h5", "w") as file:
        file["label"], file["data"] = Y, X
    if form == "memmap":
        return (np.load("x.npy", mmap_mode="r"), Y), Path("x.npy")
    return (form,), Path(form)


def overwrite(path):
    content, status = path.read_bytes(), path.stat()
    with path.open("r+b") as file:
        file.write(content.replace(X[41, 5].tobytes(), bytes(4)))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: os.truncate(path, 0), "{}: the file was cut short"),
        (overwrite, "sample 41 of the train split has"),
    ],
)
def test_a_large_file_that_changes_stops_the_run_and_resumes_once_it_is_back(streaming, capsys, form, change, message):
    data, path = saved(form)
    expected, content = fit(*data), path.read_bytes()
    with pytest.raises(TimletError, match=message.format(path)):
        fit(*data, change=lambda: change(path), run_dir="run")
    path.write_bytes(content)
    assert fit(*data, run_dir="run") == expected
    assert "The resume is exact" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_file_that_is_read_ahead_and_by_kernels_trains_as_its_array_does(dtype, threads, monkeypatch):
    monkeypatch.setattr(file_arrays, "BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(arrays, "_VALUES_AT_ONCE", 3 * 2100)
    x = np.random.default_rng(1).integers(0, 256, (60, 2100)).astype(dtype)
    np.save("x.npy", x)
    np.save("y.npy", Y)

    def weights_from(source):
        return fit(datasets.load(source, hold_out=0.25), shape=(2100,))

    expected = weights_from((np.asfortranarray(x), Y))  # which NumPy has to gather
    timlet.set_threads(threads)
    assert weights_from("x.npy") == weights_from((x, Y)) == expected

    rows = datasets.load("x.npy").train.x
    reading = arrays.chunks(rows)
    assert np.array_equal(next(reading)[1], x[:3])
    os.truncate("x.npy", x.nbytes // 2)
    with pytest.raises(TimletError, match="cut short"):
        list(reading)


@pytest.mark.parametrize("form", FORMS)
def test_a_small_file_may_be_rewritten(form):
    data, path = saved(form)
    assert fit(*data) == fit(*data, change=lambda: path.write_bytes(b""))


@needs_posix("to replace an open file")
@pytest.mark.parametrize("form", FORMS)
def test_a_large_file_may_be_touched_and_replaced(streaming, form):
    data, path = saved(form)
    Path("other").write_bytes(b"other")
    assert fit(*data) == fit(*data, change=lambda: (path.touch(), Path("other").replace(path)))


def test_a_cache_that_is_cut_short_is_made_again(streaming, array_cache):
    for n in range(24):
        Path(f"images/{n % 3}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(X[n].view(np.uint8).reshape(50, 56)).save(f"images/{n % 3}/{n}.png")
    expected = fit("images", shape=(50, 56, 1))
    with pytest.raises(TimletError, match=r"\.npy: the file was cut short"):
        fit("images", shape=(50, 56, 1), change=lambda: os.truncate(next(array_cache.iterdir()), 200))
    assert fit("images", shape=(50, 56, 1)) == expected


def test_a_table_that_is_emptied_at_any_moment_of_its_reading_gives_rows_or_a_message():
    content = "a,b,label\n" + "".join(f"{n},{n / 7},{n % 3}\n" for n in range(2000))

    def load_with_truncation_at(moment):
        calls = itertools.count()

        def cut(frame, event, _):
            if frame.f_code.co_filename.endswith(("text_files.py", "parsing.py")) and next(calls) == moment:
                os.truncate("t.csv", 0)

        Path("t.csv").write_text(content)
        sys.setprofile(cut)
        try:
            with contextlib.suppress(TimletError):
                assert len(datasets.load("t.csv", label="label").train) == 2000
        finally:
            sys.setprofile(None)
        return next(calls)

    for moment in range(load_with_truncation_at(-1)):
        load_with_truncation_at(moment)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize("part", [0, 1])
def test_arrays_that_a_callback_changes_are_refused(dtype, split, part):
    data = {name: (np.abs(X * 9).astype(dtype), X[:, :3].copy()) for name in ("train", "validation")}

    def change():
        data[split][part][59, -1] += 1

    with pytest.raises(TimletError, match=f"the data: {'the label of ' * part}sample 59 of the {split} split has"):
        fit(*data["train"], validation=data["validation"], change=change, cost=timlet.layers.MeanSquaredError())


def test_every_changed_sample_is_found_also_among_those_held_out():
    for row in range(12):
        x = X[:12].copy()

        def swap(sample=x[row]):
            sample[[3, 600]] = sample[[600, 3]]

        with pytest.raises(TimletError, match=f"sample {row} of the train split"):
            fit(datasets.load((x, Y[:12]), hold_out=0.5), change=swap)


@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_a_label_that_leaves_its_range_never_reaches_a_kernel(split, monkeypatch):
    labels = {name: Y.copy() for name in ("train", "validation", "test")}
    data = datasets.Dataset(*((X, y) for y in labels.values()))
    assert fit(data) == fit(data, change=lambda: labels[split].fill(2_000_000_000))
    labels[split][:] = Y
    monkeypatch.setattr(label_checks, "_VALUES_IN_MEMORY", 1)
    with pytest.raises(TimletError, match="a label has changed to 2000000000"):
        fit(data, change=lambda: labels[split].fill(2_000_000_000))


def test_a_run_refuses_arrays_that_were_changed_between_two_fits():
    x, trainer = X.copy(), timlet.Trainer(dense_network([700], 3), timlet.Adam(), run_dir="run")
    trainer.fit(data := datasets.Dataset((x, Y)), epochs=1, progress=False)
    x[7, 7] += 1
    with pytest.raises(TimletError, match="the training data is not the same"):
        trainer.fit(data, epochs=2, progress=False)


def test_a_fit_with_nothing_to_train_does_not_claim_its_data():
    trainer = timlet.Trainer(dense_network([700], 3), timlet.Adam())
    trainer.fit(X, Y, epochs=1, progress=False)
    with pytest.raises(TimletError, match="on other data"):
        trainer.fit(X + 1, Y, epochs=1, progress=False)
    trainer.save("saved")
    with pytest.raises(TimletError, match="the training data is not the same"):
        timlet.Trainer.load("saved").fit(X + 1, Y, epochs=2, progress=False)
    assert timlet.Trainer.load("saved").fit(X, Y, epochs=2, progress=False).step == 2


@pytest.mark.parametrize("split", ["train", "validation"])
def test_an_own_source_may_vary_but_its_run_does_not_resume(split, capsys):
    sources = {name: list(zip(X.copy(), Y, strict=True)) for name in ("train", "validation")}
    sample = sources[split][5][0]
    fit(sources["train"], validation=sources["validation"], change=lambda: sample.fill(0), run_dir="run")
    assert capsys.readouterr().err.count("can't be resumed") == 1
    for values in (0, X[5]):
        sample[:] = values
        with pytest.raises(TimletError, match=f"the {split}.* data is not the same"):
            fit(sources["train"], validation=sources["validation"], run_dir="run")


@linux_only
def test_a_memmap_that_has_shrunk_is_refused_wherever_it_is_given():
    (x, _), _ = saved("memmap")
    y, network = np.load("y.npy", mmap_mode="r"), dense_network([700], 3)
    trainer, items = timlet.Trainer(network, timlet.Adam()), list(zip(x, Y, strict=True))
    for name in ("x.npy", "y.npy"):
        os.truncate(name, 0)
    for use in (
        lambda: network.predict(np.asarray(x)[:9]),
        lambda: network.evaluate(X, y),
        lambda: trainer.step(x, Y),
        lambda: trainer.fit(X, y, epochs=1),
        lambda: trainer.fit(items, epochs=1),
        lambda: timlet.predict(network, x),
    ):
        with pytest.raises(TimletError, match=r"[xy]\.npy: the file was cut short"):
            use()


@pytest.mark.parametrize("in_memory", [100, 1 << 26])
@pytest.mark.parametrize("seed", range(30))
def test_any_file_and_any_view_of_a_memmap_read_as_numpy_reads_them(seed, in_memory, monkeypatch):
    monkeypatch.setattr(file_arrays, "BYTES_IN_MEMORY", in_memory)
    monkeypatch.setattr(guarded_copy, "_BYTES_IN_CALL", 1 << 30 if seed % 4 else 300)
    if seed % 5 == 0:
        monkeypatch.setattr(guarded_copy, "is_available", lambda: False)
    random = np.random.default_rng(seed)
    shape = random.integers(1, 1500), *random.integers(1, 20, seed % 3)
    values = random.integers(0, 99, shape).astype(random.choice(["u1", ">i2", "f4", "f8"]), random.choice(["C", "F"]))
    np.save("x.npy", values)
    part = tuple(slice(None, None, random.choice([1, 2, -1, -3])) for _ in shape)
    axes = random.permutation(len(shape))
    view = np.load("x.npy", mmap_mode="r")[part].transpose(axes)
    loaded = datasets.load("x.npy").train.x
    for ours, theirs in ((loaded, values), (file_arrays.guard_mapping(view), values[part].transpose(axes))):
        count = len(theirs)
        some = random.integers(-count, count, 1200)
        for key in (slice(None), slice(3, 90, 7), slice(None, None, -1), slice(0), -1, some, some[:2], some[:0]):
            assert np.array_equal(ours[key], theirs[key])
        with pytest.raises(IndexError):
            ours[np.array([count])]
    assert np.array_equal(pickle.loads(pickle.dumps(loaded)), values)
