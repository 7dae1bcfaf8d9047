"""Sensor logs, and the windows that are cut from them."""

import json
from pathlib import Path

import cbor2
import numpy as np
import pandas as pd
import pytest

import timlet
from timlet import datasets
from timlet import layers as L
from timlet.codec.learning import select
from timlet.errors import TimletError
from timlet.trainer.feed import Feed


def readings(steps, level=0, seed=0):
    return (np.random.default_rng(seed).integers(-400, 400, (steps, 3)) + 1000 * level).astype(np.float32)


def write_log(path, values, step=20, **more):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    clock = {"time": step * np.arange(len(values))} if step else {}
    frame = pd.DataFrame(clock | dict(zip("xyz", values.T, strict=True)) | more)
    frame.to_csv(path, index=False)
    return frame


def write_classes(folder="logs", each=5, steps=60):
    for level, name in enumerate(["run", "sit"]):
        for n in range(each):
            write_log(f"{folder}/{name}/{n}.csv", readings(steps, level, 10 * level + n))


def windows_of(values, length, hop):
    return np.stack([values[start : start + length] for start in range(0, len(values) - length + 1, hop)])


def cut(source, shape=(10, 3), outputs=2, cost=None, sample_rate=None, **options):
    """All the windows, their labels and the classes, as a new network takes them."""
    network = flat_network(shape, outputs, cost, sample_rate=sample_rate)
    feed = Feed(datasets.load(source, hold_out=0, **options), network)
    return *map(np.asarray, feed.train.values()), feed.network_settings.classes


def flat_network(shape, outputs, cost=None, **options):
    return timlet.Network([L.Flatten(), L.Dense(outputs), cost or L.SoftmaxCost()], shape, **options)


def trained(data, outputs=2, cost=None, shape=(10, 3), **options):
    network = flat_network(shape, outputs, cost, **options)
    timlet.Trainer(network, timlet.Adam(0.05), 16).fit(data, epochs=3, progress=False)
    return network


@pytest.mark.parametrize(("shape", "hop"), [((10, 3), 4), ((10, 3), None), ((30,), 7), ((10, 3, 1), 25)])
def test_windows_never_cross_from_one_log_to_the_next(shape, hop):
    first, second = readings(47), readings(33, 1)
    write_log("logs/run/a.csv", first)
    write_log("logs/sit/a.csv", second, step=0)
    Path("logs/README.txt").write_text("What this is")
    x, y, classes = cut("logs", shape, hop=hop)
    expected = [windows_of(each, 10, hop or 10) for each in (first, second)]
    assert np.array_equal(x, np.concatenate(expected).reshape(-1, *shape))
    assert (y.tolist(), classes) == ([0] * len(expected[0]) + [1] * len(expected[1]), ("run", "sit"))


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["run.csv", "sit.csv"], None),
        (["run.1.csv", "run.2.csv", "sit.1.csv"], None),
        (["ann-run-1.csv", "ann-sit-1.csv", "ann-sit-2.csv", "Ann-SIT-3.CSV"], "{group}-{label}-*.csv"),
        (["ann/run/1.csv", "bob/sit/1.csv"], "{group}/{label}/*"),
        (["unpacked/run/day 1/1.csv", "unpacked/sit/1.CSV"], None),
    ],
)
def test_labels_in_names(files, names):
    for number, file in enumerate(files):
        write_log(f"logs/{file}", readings(30, seed=number))
    assert cut("logs", names=names)[2] == ("run", "sit")


def test_numbered_files_are_no_classes():
    for file in ("run_1", "run_2", "sit_1"):
        write_log(f"logs/{file}.csv", readings(30))
    with pytest.raises(TimletError, match=r"the recordings have no labels.*names="):
        cut("logs")
    with pytest.raises(TimletError, match=r"no file's name fits.*run_1\.csv"):
        cut("logs", names="{label}-*.csv")
    with pytest.raises(TimletError, match=r"may hold \{label\} and \{group\}"):
        cut("logs", names="{class}_*.csv")


@pytest.mark.parametrize("form", ["file", "frame", "newest first", "dates", "no header"])
def test_a_long_log_is_cut_at_gaps_and_at_changes_of_label(form, caplog):
    values, times = readings(100), 20 * np.arange(100) + 500 * (np.arange(100) >= 25)
    labels = ["run"] * 60 + ["sit"] * 35 + ["run"] * 5
    frame = write_log("log.csv", values, time=times, activity=labels)
    if form == "dates":
        frame["time"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(times, "ms")
    frame[:: -1 if form == "newest first" else 1].to_csv("log.csv", index=False, header=form != "no header")
    x, y, classes = cut(frame if form == "frame" else "log.csv", hop=5, label=-1)
    assert np.array_equal(x, np.concatenate([windows_of(each, 10, 5) for each in np.split(values, [25, 60, 95])[:3]]))
    assert (y.tolist(), classes) == ([0] * 10 + [1] * 6, ("run", "sit"))
    assert "left out 5 steps in stretches that are shorter than a window" in caplog.text


@pytest.mark.parametrize("clock", ["jitter", "coarse", "rounded"])
def test_an_uneven_clock_has_no_gaps(clock):
    steps = np.arange(400)
    jitter = np.random.default_rng(0).uniform(-4, 4, 400)
    times = {"jitter": 20 * steps + jitter, "coarse": steps // 25, "rounded": np.floor(1.05 * steps)}[clock]
    write_log("log.csv", readings(400), time=times, label=["run"] * 200 + ["sit"] * 200)
    assert len(cut("log.csv", hop=1)[0]) == 2 * 191


@pytest.mark.parametrize("packet", [1, 3])
def test_a_few_lost_rows_are_filled_and_a_real_gap_still_cuts(packet, caplog):
    values, rng = readings(3000), np.random.default_rng(1)
    times = 20 * packet * (np.arange(3000) // packet) + rng.uniform(-0.5, 0.5, 3000 // packet).repeat(packet)
    is_lost = np.isin(np.arange(3000) // packet, np.arange(7, 3000, 50))
    in_gap = (np.arange(3000) >= 1200) & (np.arange(3000) < 1206)
    write_log("log.csv", values[~is_lost & ~in_gap], time=times[~is_lost & ~in_gap], label=1)
    held = pd.DataFrame(values).mask(pd.Series(is_lost), axis=0).ffill().to_numpy()
    expected = np.concatenate([windows_of(each, 50, 10) for each in (held[:1200], held[1206:])])
    assert np.array_equal(cut("log.csv", (50, 3), hop=10)[0], expected)
    assert "60 of 2,994 rows were lost, the first in log.csv after" in caplog.text
    assert "cut at 1 gap in the clock, the first in log.csv after 239" in caplog.text


def test_a_lost_row_is_no_target_of_a_forecast():
    values, kept = readings(60), np.arange(60) != 30
    write_log("log.csv", values[kept], time=20 * np.arange(60)[kept])
    y = cut("log.csv", outputs=1, cost=L.MeanSquaredError(), label="y", ahead=1)[1]
    assert np.array_equal(y.ravel(), values[kept][10:, 1])


@pytest.mark.parametrize("order", [["day", "hour"], ["hour", "day"]])
@pytest.mark.parametrize(("step", "rows"), [("10min", 1600), ("10min", 400), ("1h", 300)])
def test_a_clock_in_two_columns_reads_as_one(order, step, rows, caplog):
    times = pd.date_range("2026-03-01", periods=rows + 8, freq=step).delete(range(30, 38))
    halves = {"day": times.strftime("%d.%m.%Y"), "hour": times.strftime("%H:%M")}
    write_log("one.csv", readings(rows), time=times)
    write_log("two.csv", readings(rows), step=0, **{name: halves[name] for name in order})
    options = {"outputs": 1, "cost": L.MeanSquaredError(), "label": "y", "ahead": 6}
    one, two = cut("one.csv", **options), cut("two.csv", **options)
    assert len(two[0]) == rows - 2 * 15  # on both sides of the gap
    assert np.array_equal(one[0], two[0])
    assert np.array_equal(one[1], two[1])
    assert "left out: " not in caplog.text


def test_the_time_of_day_in_a_daily_log_is_no_part_of_its_clock(caplog):
    days = pd.date_range("2026-03-01", periods=60).strftime("%d.%m.%Y")
    write_log("log.csv", readings(60), step=0, day=days, sunrise=[f"06:{n:02}" for n in range(60)])
    cut("log.csv", outputs=1, cost=L.MeanSquaredError(), label="y", ahead=1)
    assert "clock: day; left out: sunrise" in caplog.text


def test_a_column_of_words_is_not_kept_as_a_channel():
    write_log("log.csv", readings(60), heating=["on", "off"] * 30)
    with pytest.raises(TimletError, match=r"the column heating, since it holds words.*such as 0 and 1"):
        cut("log.csv", outputs=1, cost=L.MeanSquaredError(), label="y", ahead=1, keep="heating")


def test_a_log_as_wisdm_writes_it():
    values, labels = readings(400), ["Jogging"] * 200 + ["Sitting"] * 200
    ends = {150: ",;\n", 170: ";", 180: "\n\n"}
    rows = (
        f"33,{labels[n]},{49105962326000 + 50_000_000 * n},{x},{y},{z}" + ends.get(n, ";\n")
        for n, (x, y, z) in enumerate(values)
    )
    Path("raw.txt").write_text(text := "".join(rows))
    x, _, classes = cut("raw.txt", hop=10, label=1, ignore=0)
    assert (np.array_equal(x.reshape(-1, 3), values), classes) == (True, ("Jogging", "Sitting"))
    Path("raw.txt").write_text(text + "33,Sitting;\n")
    with pytest.raises(TimletError, match="line 401 has 2 cells"):
        cut("raw.txt", hop=10, label=1, ignore=0)


@pytest.mark.parametrize("row", ["{},{},{},{};,", "{},{},{},{};,,", '{},{},{},"{};"', '"{}","{}","{}","{};",""'])
def test_rows_that_end_in_a_semicolon_after_a_spreadsheet_has_saved_them(row):
    values, labels = readings(400), ["Jogging"] * 200 + ["Sitting"] * 200
    Path("raw.csv").write_text("".join(row.format(labels[n], *xyz) + "\n" for n, xyz in enumerate(values)))
    x, _, classes = cut("raw.csv", hop=10, label=0)
    assert (np.array_equal(x.reshape(-1, 3), values), classes) == (True, ("Jogging", "Sitting"))


@pytest.mark.parametrize("sample_rate", [None, 30])
def test_logs_that_grow_stay_on_their_side(sample_rate):
    """Each log has a level of its own, and its clock jitters, so its measured rate changes as it grows."""
    network, sides = flat_network((10, 3), 2, sample_rate=sample_rate), []
    for steps in 30, 70, 200:
        for n in range(12):
            times = 20 * np.arange(steps) + np.random.default_rng(n).uniform(-3, 3, steps)
            write_log(f"logs/{['run', 'sit'][n % 2]}/{n}.csv", readings(steps, 10 * n, n), time=times)
        data = datasets.load("logs", hop=5)
        timlet.Trainer(network, timlet.Adam(0.05), 64).fit(data, epochs=1, progress=False)
        found = select(network.codec, data)
        sides.append((found.split, set(np.rint(np.asarray(found.batch["input"]) / 10000).ravel())))
    assert sides == [("validation", sides[0][1])] * 3


def held_out(source, outputs=2, cost=None, **options):
    feed = Feed(datasets.load(source, **options), flat_network((10, 3), outputs, cost))
    train, validation = (np.asarray(batch["input"]) for batch in (feed.train, feed.validation))
    steps = [set(map(bytes, x.reshape(-1, 3))) for x in (train, validation)]
    assert not steps[0] & steps[1]
    return validation


def test_whole_recordings_are_held_out_and_a_copy_stays_with_its_twin(caplog):
    write_classes()
    for file in list(Path("logs").glob("*/*")):
        file.with_stem(f"copy of {file.stem}").write_bytes(file.read_bytes())
    assert len(held_out("logs", hop=2)) == 2 * 3 * 26
    assert "by recording (3 of 10)" in caplog.text


@pytest.mark.parametrize("where", ["names", "each log", "long log"])
def test_whole_people_are_held_out(where, caplog):
    frames = []
    for person in range(5):
        for level, label in enumerate(["run", "sit"]):
            values = readings(40, 10 * person, 2 * person + level)
            more = {} if where == "names" else {"subject": person, "label": label}
            frames.append(write_log(f"logs/{label}_{person}_0.csv", values, **more))
    pd.concat(frames).to_csv("long.csv", index=False)
    names = "{label}_{group}_*.csv" if where == "names" else None
    validation = held_out("long.csv" if where == "long log" else "logs", hop=5, names=names)
    assert (len(validation), len(np.unique(np.rint(validation / 10000)))) == (14, 1)
    assert "by group (1 of 5)" in caplog.text


def test_with_one_log_for_each_class_the_ends_are_held_out():
    logs = [readings(300, level, level) for level in range(2)]
    write_log("logs/run.csv", logs[0])
    write_log("logs/sit.csv", logs[1])
    last_steps = set(map(bytes, held_out("logs", hop=2)[:, -1]))
    assert {bytes(log[-1]) for log in logs} <= last_steps <= {bytes(step) for log in logs for step in log[230:]}


@pytest.mark.parametrize(("trained_with", "hop"), [(7, 1), (1, 9), (10, 3), (25, 4)])
def test_a_held_out_end_is_found_again_at_any_hop(trained_with, hop):
    write_log("logs/run.csv", readings(600))
    write_log("logs/sit.csv", readings(600, 1, 1))
    network = flat_network((10, 3), 2)
    steps_in = lambda batch: set(map(bytes, np.asarray(batch["input"]).reshape(-1, 3)))  # noqa: E731
    seen = set()
    for each in trained_with, hop, trained_with:
        data = datasets.load("logs", hop=each)
        feed = Feed(data, network)
        seen |= steps_in(feed.train)
        assert not seen & steps_in(feed.validation)
        timlet.Trainer(network, timlet.Adam(0.05), 64).fit(data, epochs=1, progress=False)
        found = select(network.codec, datasets.load("logs", hop=hop))
        assert found.split == "validation"
        assert not seen & steps_in(found.batch)
        assert 150 <= found.batch.size * hop <= 260


def test_logs_that_were_all_trained_on_are_known_at_another_hop():
    write_classes(each=2, steps=200)
    network = trained(datasets.load("logs", hop=7, hold_out=0))
    assert "which the network was trained on" in select(network.codec, datasets.load("logs", hop=10)).description


def test_forecasting():
    values = readings(200)
    write_log("log.csv", values)
    x, y, _ = cut("log.csv", outputs=1, cost=L.MeanSquaredError(), label="y", ahead=3)
    assert np.array_equal(x, windows_of(values[:-3], 10, 1))
    assert np.array_equal(y.ravel(), values[12:, 1])
    held_out("log.csv", 1, L.MeanSquaredError(), label="y", ahead=3)
    network = trained(datasets.load("log.csv", label="y", ahead=3), 1, L.MeanSquaredError())
    assert np.array_equal(timlet.predict(network, "log.csv")[0].outputs, network.predict(windows_of(values, 10, 1)))
    assert timlet.evaluate(network, "log.csv")[0] == "validation"


def test_a_number_to_learn_is_that_of_the_last_step_or_of_the_name():
    speed = np.random.default_rng(0).integers(0, 1000, 50) / 8
    write_log("log.csv", readings(50), speed=speed)
    regression = {"outputs": 1, "cost": L.MeanSquaredError()}
    assert np.array_equal(cut("log.csv", label="speed", hop=10, **regression)[1].ravel(), speed[9::10])
    for rpm in (900, 12.5):
        write_log(f"logs/rpm {rpm}.csv", readings(20))
    assert cut("logs", names="rpm {label}.csv", **regression)[1].ravel().tolist() == [12.5, 12.5, 900, 900]


def test_labels_of_ones_own_for_each_recording_and_head():
    write_classes(each=1, steps=20)
    heads = [L.Dense(2), L.SoftmaxCost(name="kind"), L.Dense(1, inputs=["flat"]), L.MeanSquaredError(name="speed")]
    network = timlet.Network([L.Flatten(name="flat"), heads], (10, 3))
    split = datasets.Split(datasets.load_samples("logs"), {"kind": [1, 0], "speed": [2.5, 4.0]})
    train = Feed(datasets.Dataset(split), network).train
    assert (train["kind"][:].tolist(), train["speed"][:].ravel().tolist()) == ([1, 1, 0, 0], [2.5, 2.5, 4, 4])


def test_a_short_log_is_padded_and_a_missing_reading_repeats(caplog):
    short, values = readings(6), readings(10, 1)
    write_log("logs/run/short.csv", short)
    write_log("logs/sit/a.csv", np.where(np.arange(10)[:, None] == [0, 4, 99], np.nan, values))
    x = cut("logs")[0]
    values[0, 0], values[4, 1] = values[1, 0], values[3, 1]
    assert np.array_equal(x, [np.pad(short, [(2, 2), (0, 0)], "edge"), values])
    assert "short.csv, has 6" in caplog.text
    assert "a.csv: filled 2 missing cells" in caplog.text


def test_rows_with_no_reading_are_a_gap_unless_they_are_few():
    values = readings(60)
    values[[0, *range(21, 27), 30, 31]] = np.nan
    write_log("log.csv", values, step=0, label=["run"] * 50 + ["sit"] * 10)
    values[[30, 31]] = values[29]
    assert np.array_equal(cut("log.csv", hop=10)[0], [values[n : n + 10] for n in (1, 11, 27, 37, 50)])


def test_a_log_with_no_room_for_a_window():
    write_log("log.csv", readings(40), label=["run"] * 8 + ["sit"] * 8 + ["run", "sit"] * 12)
    with pytest.raises(TimletError, match=r"log\.csv: a window needs 10 steps.* has 8"):
        cut("log.csv", hop=1)


def test_logs_with_other_columns():
    write_classes(each=2)
    expected, frame = cut("logs")[0], pd.read_csv("logs/run/0.csv")
    frame[["z", "time", "y", "x"]].rename(columns=str.upper).assign(battery=3.3).to_csv("logs/run/0.csv", index=False)
    assert np.array_equal(cut("logs")[0], expected)
    frame.drop(columns="y").to_csv("logs/run/0.csv", index=False)
    with pytest.raises(TimletError, match=r"0\.csv: it lacks the channels y; its columns are time, x, z"):
        cut("logs")
    frame[["x", "y"]].to_csv("logs/run/0.csv", index=False, header=False)
    with pytest.raises(TimletError, match=r"0\.csv: it has 2 columns"):
        cut("logs")
    with pytest.raises(TimletError, match=r"it has 3 channels \(x, y, z\), but the network's input_shape is 10x4"):
        cut("logs", (10, 4))


def waves(seconds, hertz):
    return 1000 + 100 * np.sin(2 * np.pi * hertz * seconds[:, None] + np.arange(3))


@pytest.mark.parametrize("rate", [20, 30, 100, 208])
def test_resampling_keeps_what_the_new_rate_holds_and_takes_out_the_rest(rate):
    seconds = np.arange(8 * rate) / rate
    hum = waves(seconds, 45) - 1000 if rate > 90 else 0  # it would pass for 5 Hz
    write_log("log.csv", waves(seconds, 7) + hum, time=seconds, label=1)
    x = cut("log.csv", hop=10, sample_rate=25)[0].reshape(-1, 3)
    np.testing.assert_allclose(x[15:-15], waves(np.arange(len(x)) / 25, 7)[15:-15], atol=1)


@pytest.mark.parametrize("steps", [(20, 10), (10, 20), (20, 40, 20)])
def test_a_log_whose_rate_changes_is_resampled_part_by_part(steps):
    times = np.cumsum(np.repeat(steps, 500))
    write_log("log.csv", waves(times / 1000, 2), time=times, label=1)
    windows = datasets.load_samples("log.csv", hop=10)
    network = trained(datasets.load("log.csv", hop=10), sample_rate=50)
    starts, x = timlet.predict(network, windows)[0].times, cut("log.csv", hop=10, sample_rate=50)[0]
    errors = np.abs(x - [waves((start + 20 * np.arange(10)) / 1000, 2) for start in starts]).max(axis=(1, 2))
    assert len(x) >= times[-1] // 200 - len(steps)
    assert np.count_nonzero(errors > 0.5) <= 2 * len(steps)  # at the ends of the parts


def test_a_clock_in_milliseconds_that_steps_by_one_is_no_counter():
    write_log("log.csv", readings(400), step=0, time_ms=np.arange(400), label=1)
    assert len(cut("log.csv", hop=10, sample_rate=250)[0]) == 10


@pytest.mark.parametrize("step", [20, 0])
def test_no_clock_is_a_channel(step):
    values, seconds = readings(100), np.arange(100) / 50 + np.random.default_rng(0).uniform(0, 0.002, 100)
    write_log("log.csv", values, step, seconds_elapsed=seconds + 9 * (seconds > 0.3), label=1)
    assert np.array_equal(cut("log.csv", hop=10)[0][1], values[15:25] if not step else values[10:20])


def test_sensors_that_take_turns_are_not_mixed():
    values = readings(80)
    write_log("log.csv", values, sensor=["wrist", "ankle"] * 40, label=1)
    with pytest.raises(TimletError, match=r"log\.csv: the column sensor .* in turns from ankle, wrist"):
        cut("log.csv", hop=10)
    assert np.array_equal(cut("log.csv", hop=10, group="sensor")[0][0], values[1:20:2])


def test_resampling_takes_nothing_from_across_a_gap():
    levels = np.repeat([[1, 2, 3], [900, 800, 700]], 80, axis=0)
    write_log("log.csv", levels, time=10 * np.arange(160) + 5000 * (np.arange(160) >= 80), label=1)
    assert np.array_equal(cut("log.csv", hop=10, sample_rate=25)[0].reshape(-1, 3), levels[::4])


@pytest.mark.parametrize("step", [15, 50])
def test_resampling_shows_a_forecast_nothing_of_the_future(step):
    values, found = readings(200), []
    for later in 0, 5000:
        write_log("log.csv", values + later * (np.arange(200) > 100)[:, None], step=step)
        x, *_ = cut("log.csv", outputs=1, cost=L.MeanSquaredError(), sample_rate=25, label="y", ahead=1)
        found.append(x[: 100 * step // 40 - 8])
    assert np.array_equal(*found)


def test_with_a_sample_rate_clocks_may_have_any_unit():
    write_classes(each=2)
    network, values, steps = trained("logs", sample_rate=50), readings(40, 1, 99), np.arange(40)
    for time in steps / 50, steps * 20_000_000, pd.Timestamp("2024-03-01") + pd.to_timedelta(20 * steps, "ms"):
        write_log("new.csv", values, time=time)
        assert np.array_equal(timlet.predict(network, "new.csv")[0].outputs, network.predict(values.reshape(4, 10, 3)))


def test_logs_with_other_rates(caplog):
    write_classes(each=2)
    fast, expected = waves(np.arange(119) / 100, 1), cut("logs")[0]
    write_log("logs/run/0.csv", fast, step=10)
    x = cut("logs")[0]
    assert np.array_equal(x[6:], expected[6:])
    np.testing.assert_allclose(x[1:5], windows_of(fast[::2], 10, 10)[1:5], atol=0.1)
    assert "resampled 1 log of another rate, such as " + str(Path("logs/run/0.csv")) in caplog.text
    np.testing.assert_allclose(cut("logs", sample_rate=25)[0][1], fast[40:80:4], atol=0.1)
    write_log("logs/run/0.csv", fast, step=0.02)
    with pytest.raises(TimletError, match=r"0\.csv: its clock steps by 0\.02, where the network's steps by 20"):
        cut("logs")


def test_a_checkpoint_reads_a_new_log_as_it_was_trained(command):
    write_classes()
    trained(datasets.load("logs", hop=5)).save("model")
    network, values = timlet.load("model"), readings(41, 1, 99)
    frame = write_log("new.csv", values, label=["run", "sit"] * 20 + ["run"])
    expected = network.predict(windows_of(values, 10, 5))
    pd.DataFrame(values[:, ::-1], columns=list("zyx")).assign(t=20 * np.arange(41)).to_csv("other.csv", index=False)
    write_log("twice as fast.csv", np.repeat(values, 2, axis=0), step=10)
    assert timlet.predict("model", "twice as fast.csv")[0].times.tolist() == list(range(0, 700, 100))
    for source in "new.csv", "other.csv", frame:
        (found,) = timlet.predict("model", source)
        assert np.array_equal(found.outputs, expected)
        assert found.times.tolist() == list(range(0, 700, 100))
    assert np.array_equal(network.predict(frame), expected)
    assert np.array_equal(network.predict(datasets.load_samples("new.csv", hop=10)), expected[::2])

    lines = command("predict model new.csv --hop 20").out.splitlines()
    assert [line.split()[:3] for line in lines] == [["new.csv[0]", "0", "sit"], ["new.csv[1]", "400", "sit"]]
    printed = json.loads(command("predict model logs --json --out all.csv").out)["predictions"][0]
    table = pd.read_csv("all.csv")
    assert list(table) == ["input", "sample", "time", "prediction", "run", "sit"]
    assert table["time"].tolist() == printed["times"] == list(range(0, 1100, 100)) * 10
    assert "on 33 samples of the validation split" in command("eval model --data logs").out
    assert "on 24 samples of the validation split" in command("eval model --data logs --hop 7").out


def test_folds_go_by_recording():
    write_classes(each=3)
    layers = "".join(f"[[layer]]\n{each}\n" for each in ['type = "dense"\nunits = 2', 'type = "softmax_cost"'])
    Path("r.toml").write_text(f"[network]\ninput_shape = [30]\n[training]\nepochs = 1\n[data]\nhop = 5\n{layers}")
    result = timlet.cross_validate("r.toml", "logs", folds=3, progress=False)
    assert (result.by, [fold.samples for fold in result.folds]) == ("recording", [22, 22, 22])


@pytest.mark.parametrize("ending", ["json", "cbor"])
def test_an_export_from_edge_impulse(ending):
    logs = {"training/a": readings(40), "training/b": readings(20, 1), "testing/c": readings(20, 1, 5)}
    spans = [{"label": "run", "startIndex": 0, "endIndex": 24}, {"label": "sit", "startIndex": 25, "endIndex": 39}]
    labels = [{"type": "multi-label", "labels": spans}, *[{"type": "label", "label": "sit"}] * 2]
    files = []
    for (name, values), label in zip(logs.items(), labels, strict=True):
        sensors = [{"name": f"acc{axis}", "units": "m/s2"} for axis in "XYZ"]
        message = {"protected": {"ver": "v1"}, "payload": {"interval_ms": 16, "sensors": sensors}}
        message["payload"]["values"] = values.tolist()
        (path := Path(f"export/{name}.{ending}")).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(cbor2.dumps(message) if ending == "cbor" else json.dumps(message).encode())
        files.append({"path": f"{name}.{ending}", "category": path.parent.name, "label": label})
    Path("export/info.labels").write_text(json.dumps({"version": 1, "files": files}))
    x, y, classes = cut("export")
    first = logs["training/a"]
    assert np.array_equal(x, [first[:10], first[10:20], first[25:35], *np.split(logs["training/b"], 2)])
    assert (y.tolist(), classes) == ([0, 0, 1, 1, 1], ("run", "sit"))
    network = trained(datasets.load("export"))
    assert timlet.evaluate(network, "export")[1].samples == len(timlet.predict(network, path)[0].outputs) == 2
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(TimletError, match=rf"c\.{ending}: it is not a log as Edge Impulse writes one"):
        datasets.load("export")


@pytest.mark.parametrize("seed", range(4))
def test_no_step_that_a_forecast_was_trained_on_is_scored_at_another_hop(seed):
    rng = np.random.default_rng(seed)
    trained_with, hop, ahead = rng.integers(1, 14, 3).tolist()
    times = 20 * np.arange(900) + 500 * np.cumsum(rng.random(900) < 0.01)
    write_log("log.csv", readings(900), time=times, y=rng.permutation(900))
    options = {"label": "y", "ahead": ahead}
    network = trained(datasets.load("log.csv", hop=trained_with, **options), 1, L.MeanSquaredError())
    values = []
    for split, each in ("train", trained_with), ("validation", hop):
        x, y = map(np.asarray, select(network.codec, datasets.load("log.csv", hop=each), split).batch.values())
        values.append({*x[..., 1].ravel(), *y.ravel()})
    assert len(values[1]) > 50
    assert not values[0] & values[1]


def test_labels_only_where_they_change_are_named_as_the_cause():
    write_log("log.csv", readings(60), label=["run", *[""] * 29, "sit", *[""] * 29])
    with pytest.raises(TimletError, match="needs its label in every row"):
        cut("log.csv", hop=5)
