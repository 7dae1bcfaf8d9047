"""The rules that choose the validation samples, and how a network finds them again."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import timlet
from tests.datasets.support import dense_network
from timlet import TimletError, datasets
from timlet import layers as L
from timlet.codec.splits.hashing import hash_names
from timlet.codec.splits.pool import Origins, Pool
from timlet.codec.splits.record import marks_in, sketch
from timlet.codec.splits.rules import deal_folds
from timlet.codec.splits.windows import find_hop
from timlet.support.arrays import are_among, count_each, distinct
from timlet.trainer.feed import Feed


def table(rows, seed=0, people=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)).round(4), columns=list("abc"))
    frame["label"] = random.integers(3, size=rows)
    return frame.assign(patient=[f"p{n}" for n in random.integers(people, size=rows)]) if people else frame


def log(labels, seed=0):
    return table(len(labels), seed).assign(label=labels, timestamp=1_700_000_000 + 20 * np.arange(len(labels)))


def windows(recordings, steps=200, hop=4):
    logs = np.random.default_rng(0).normal(size=(recordings, steps, 2)).astype(np.float32)
    x = np.moveaxis(sliding_window_view(logs, 16, axis=1)[:, ::hop], -1, 2)
    return x.reshape(-1, 16, 2), np.repeat(np.arange(recordings), x.shape[1])


def new_network(data):
    return timlet.Network([L.Flatten(), L.Dense(3), L.SoftmaxCost()], data.input_shape)


def sides(source, network=None, **options):
    data = datasets.load(source, **options)
    return Feed(data, network or new_network(data)).sides


def trained(source, start_from=None, **options):
    data = datasets.load(source, **options)
    timlet.Trainer(network := new_network(data), timlet.SGD(), start_from=start_from).fit(data, epochs=1)
    return network


@pytest.mark.parametrize("people", [0, 150], ids=["content", "groups"])
@pytest.mark.parametrize("seed", range(8))
def test_shuffling_copying_and_appending_move_no_row(seed, people):
    random = np.random.default_rng(seed)
    whole = table(1200, seed, people)
    first = whole[: random.integers(300, 900)]
    held = pd.Series(sides(first).held, first.index)
    assert 0.1 <= held.mean() <= 0.3
    for later in first.sample(frac=1, random_state=seed), pd.concat([first, first[::3], first[::7]]), whole:
        now = pd.Series(sides(later).held, later.index).loc[first.index]
        assert (now == held[now.index]).all()
    if people:
        assert held.groupby(first.patient).nunique().max() == 1


@pytest.mark.parametrize(("rows", "people"), [(15, 0), (40, 0), (60, 5), (400, 7)])
@pytest.mark.parametrize("seed", range(4))
def test_a_network_keeps_the_sides_of_small_data_too(rows, people, seed):
    whole = table(2 * rows, seed, people)
    first, later = whole[:rows], whole.sample(frac=1, random_state=seed)
    held, network = sides(first).held, trained(first)
    assert (pd.Series(sides(later, network).held, later.index)[first.index] == held).all()
    assert timlet.evaluate(network, first[::-1])[1].samples == held.sum()


@pytest.mark.parametrize("seed", range(6))
def test_every_class_keeps_a_training_sample(seed):
    y = np.append(np.arange(300) % 3, np.arange(3, 40))
    data = datasets.load((np.random.default_rng(seed).normal(size=(len(y), 4)), y))
    train, held = Feed(data, dense_network([4], 40)).sides
    assert set(y[train]) == set(range(40))
    assert set(y[held]) == {0, 1, 2}


def test_a_small_table_gives_its_share_of_each_class():
    frame = table(30).assign(label=np.arange(30) % 3)
    assert frame.label[sides(frame).held].value_counts().tolist() == [2, 2, 2]
    assert (sides(frame).held != sides(frame, split_seed=1).held).any()


def test_a_large_table_gives_at_most_about_ten_thousand():
    assert 5000 < sides(table(70_000)).held.sum() < 10_000


def test_the_end_of_a_log_is_held_out_after_a_gap(capsys):
    train, held = sides(frame := log(np.arange(1000) % 3))
    assert (np.flatnonzero(train).tolist(), np.flatnonzero(held).tolist()) == ([*range(790)], [*range(800, 1000)])
    assert "Held out 200 of 1,000 samples by time (timestamp): the end, with 10 left out" in capsys.readouterr().err
    assert not sides(frame, split_by="sample").held[800:].all()


def test_classes_that_were_recorded_in_turn_each_give_their_end():
    train, held = sides(log(np.repeat([2, 0, 1], 500)))
    assert np.array_equal(held, np.arange(1500) % 500 >= 400)
    assert np.abs(np.flatnonzero(train)[:, None] - np.flatnonzero(held)).min() == 6


def test_a_log_is_found_again_sorted_or_extended_and_its_times_stay_private():
    whole = log(np.arange(2000) % 3)
    network = trained(whole[:1000])
    assert "1700" not in (network.save("saved") / "level1.toml").read_text()
    assert timlet.evaluate(network, whole[:1000].sort_values("a"))[1].samples == 200
    assert timlet.evaluate(network, whole[300:])[1].samples == 1200
    assert np.flatnonzero(sides(whole, network).held).tolist() == [*range(1600, 2000)]
    assert timlet.evaluate(network, log(np.arange(1000) % 3, seed=1))[1].samples == 1000


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("shape", [(16, 2), (32,)])
def test_windows_of_one_recording_stay_together(shape, is_shuffled):
    x, recording = windows(20)
    order = np.random.default_rng(0).permutation(len(x)) if is_shuffled else np.arange(len(x))
    x, recording = x[order].reshape(-1, *shape), recording[order]
    train, held = sides(data := (x, recording % 3))
    assert held.any()
    assert not set(recording[train]) & set(recording[held])
    assert timlet.evaluate(trained(data), (x[::-1], recording[::-1] % 3))[1].samples == held.sum()


def test_windows_with_their_channels_first_stay_together_too():
    x, recording = windows(20)
    train, held = sides(data := (x.swapaxes(1, 2).copy(), recording % 3))
    assert held.any()
    assert not set(recording[train]) & set(recording[held])
    assert timlet.evaluate(trained(data), (data[0][::-1], data[1][::-1]))[1].samples == held.sum()


def test_a_given_split_that_earlier_training_saw_is_named(capsys):
    table(300).to_csv("seen.csv", index=False)
    table(50, seed=1).to_csv("unseen.csv", index=False)
    base = trained("seen.csv", validation="unseen.csv")
    trained(table(300, seed=2), base, validation="unseen.csv")
    assert "lifts its score" not in capsys.readouterr().err
    trained(table(300, seed=2), base, validation="seen.csv")
    assert "the validation split has samples that the weights were trained on" in capsys.readouterr().err


def test_a_sketch_is_the_smallest_hashes_of_any_number():
    for count in 5, 3000, 50_000:
        hashes = np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64).repeat(2)
        chosen = np.arange(len(hashes)) % 5 > 1
        expected = sorted({each >> 32 for each in hashes[chosen].tolist()})[:32]
        assert marks_in(sketch(hashes, chosen)).tolist() == expected


@pytest.mark.parametrize("recordings", [1, 3])
def test_windows_of_too_few_recordings_share_no_value_across_the_split(recordings):
    x, recording = windows(recordings, steps=600)
    train, held = sides((x, recording))
    assert 0.15 < held.mean() < 0.25
    assert held[-1]
    assert not np.isin(x[held], x[train]).any()


def test_what_only_looks_like_an_overlap_is_none(digits):
    random, spots = np.random.default_rng(0), np.zeros((500, 28, 28))
    spots[:, 10:18, 10:18] = random.random((500, 8, 8))
    for x in spots, digits.train.x, random.integers(2, size=(5000, 10)), random.integers(5, size=(9000, 6)), np.eye(30):
        assert find_hop(np.asarray(x)) == 0


def test_too_few_groups_or_different_rows_fall_to_the_next_rule(capsys):
    y = np.arange(300) // 100
    assert set(y[sides(table(300).assign(label=y, recording=y)).held]) == {0, 1, 2}
    assert "the score says nothing about a new one" in capsys.readouterr().err
    with pytest.raises(TimletError, match="a split by group leaves nothing"):
        sides(table(300).assign(label=y, recording=y), split_by="group")
    frame = pd.DataFrame({"a": np.arange(600) % 4, "b": np.arange(600) % 5, "label": np.arange(600) % 20 % 3})
    assert len(frame[sides(frame).train].drop_duplicates()) == 20
    assert "Only 20 differ" in capsys.readouterr().err


def test_the_group_is_the_users_to_name(command):
    frame = table(200).assign(farm=np.arange(200) % 2)
    assert frame.farm[sides(frame, group="farm").held].nunique() == 1
    assert datasets.load(frame, group="farm").input_shape == (3,)
    for by in "group", "time":
        with pytest.raises(TimletError, match="to split by"):
            sides(frame, split_by=by)


def test_a_given_split_that_is_not_apart_is_named(capsys):
    frame = table(300, people=30)
    data = datasets.load(frame[:200])
    timlet.Trainer(new_network(data), timlet.SGD()).fit(data, validation=frame[190:], epochs=1)
    groups = frame.patient[190:].nunique()
    assert f"shares 10 of its 110 samples and {groups} of its {groups} groups by patient" in capsys.readouterr().err


def test_fine_tuning_refuses_to_validate_on_what_any_stage_trained_on():
    first, other = table(200), table(200, seed=1)
    second = trained(other, start_from=trained(first, hold_out=0))
    with pytest.raises(TimletError, match="none is left to validate on"):
        trained(first, start_from=second)
    for options in {"split_seed": 1}, {"hold_out": 0.5}:
        with pytest.raises(TimletError, match="with another"):
            trained(other, start_from=second, **options)
    assert trained(first, start_from=second, hold_out=0).codec.held_out.count == 0


def test_a_recipe_has_seen_no_data():
    trained(frame := table(200), hold_out=0).save("recipe", level=1)
    assert sides(frame, timlet.Network.from_manifest(timlet.io.read("recipe").manifest)).held.any()


def test_eval_scores_other_data_whole_and_any_data_on_request(command):
    trained(frame := table(500)).save("saved")
    assert timlet.evaluate("saved", pd.concat([table(300, seed=1), frame[:3]]))[1].samples == 303
    assert timlet.evaluate("saved", frame[:250])[1].samples == sides(frame).held[:250].sum()
    frame.to_csv("t.csv", index=False)
    assert "on 500 samples" in command("eval saved --data t.csv --split all").out
    assert "takes one source" in command("eval saved --data t.csv --data other.csv", 2).err


def test_the_record_does_not_grow_with_the_rows():
    small, large = (len(str(trained(table(rows, people=rows // 4)).codec.held_out)) for rows in (200, 4000))
    assert large <= small + 5


@pytest.mark.parametrize("by", ["group", "time", "content"])
def test_folds_hold_each_sample_out_once(by):
    rows = np.arange(600)
    groups = hash_names(map(str, rows % 20))
    origins = {"group": Origins(groups), "time": Origins(times=rows, overlap=9), "content": Origins()}[by]
    rule, folds = deal_folds(Pool(hash_names(map(str, rows % 300)), rows % 3, origins), 5)
    assert rule.by == by
    assert (sum(held for _, held in folds) == 1).all()
    for train, held in folds:
        assert held.sum() == 120
        if by == "time":
            assert np.abs(rows[train][:, None] - rows[held]).min() == 10
        else:
            assert not set(rule.keys[train]) & set(rule.keys[held])


def test_validation_that_has_one_class_only_is_named(capsys):
    sides(log((np.arange(300) % 50 == 49) & (np.arange(300) < 200)).astype({"label": int}))
    assert "They are all of one class" in capsys.readouterr().err
    sides(table(300))
    assert "of one class" not in capsys.readouterr().err


def test_targets_that_float32_would_flatten_are_refused():
    frame, network = table(300), timlet.Network([L.Dense(1), L.MeanSquaredError()], (3,))
    with pytest.raises(TimletError, match="float32 can hardly tell apart"):
        sides(frame.assign(label=1.7e9 + 30 * frame.a), network)
    assert sides(frame.assign(label=4.8e6 + 30 * frame.a), network).held.any()


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64, np.float32])
def test_the_quick_counts_and_sets_are_numpys(dtype):
    random = np.random.default_rng(0)
    for _ in range(200):
        low, high = random.choice([0, 0 if dtype is np.uint64 else -3]), random.choice([1, 4, 100])
        values, others = (random.integers(low, high, random.choice([0, 1, 3, 200])).astype(dtype) for _ in range(2))
        assert np.array_equal(distinct(values), np.unique(values))
        assert np.array_equal(are_among(values, others), np.isin(values, others))
        if low == 0 and dtype is np.int64:
            assert np.array_equal(count_each(values, high), np.bincount(values, minlength=high))
