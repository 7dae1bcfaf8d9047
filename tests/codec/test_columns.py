"""Which columns are inputs, and what is learned about their values."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import timlet
from timlet import datasets
from timlet import layers as L

ROWS = np.arange(300)
RNG = np.random.default_rng(0)
NOISE, LABELS = RNG.normal(size=300).round(3), RNG.integers(3, size=300)
DAYS = pd.date_range("2024-01-01", periods=300)
SHUFFLED = RNG.permutation(300)


def saved(name="t.csv", **columns):
    pd.DataFrame({**columns, "a": NOISE, "label": LABELS}).to_csv(name, index=False)
    return name


def trained(source, validation=None, **options):
    data = datasets.load(source, **options)
    network = timlet.Network([L.Dense(3), L.SoftmaxCost()], data.input_shape)
    timlet.Trainer(network, timlet.Adam()).fit(data, epochs=1, validation=validation, progress=False)
    return network


def column(network, position=0):
    return network.settings.encoding.columns[position]


def encoded(network, source):
    return network.codec.samples(datasets.load_samples(source))["input"][:]


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("n", 1001 + 5 * ROWS, "a counter"),
        ("n", 1001 + ROWS + ROWS // 40, "a counter"),
        ("userid", 1000 + 7 * SHUFFLED, "a row id"),
        ("account_number", 10**6 + 913 * SHUFFLED, "a row id"),
        ("doctor_name", [f"Dr {n % 30}" for n in SHUFFLED], "an id"),
        ("session", [f"s{n % 4}" for n in SHUFFLED], "an id"),
        ("notes", ["ok" if n % 9 else "her husband died in May" for n in ROWS], "free text"),
        ("created", 1_700_000_000 + np.cumsum(1 + ROWS % 7), "a clock"),
        ("seconds_elapsed", np.cumsum(NOISE**2), "a clock"),
        ("Sample Number", ROWS % 110 + ROWS // 200, "a counter"),
        ("time_ms", np.cumsum(1 + ROWS % 7), "a clock"),
        ("timestamp", 5000 + SHUFFLED, "a clock"),
        ("when", DAYS.strftime("%d.%m.%Y"), "a clock"),
        ("when", DAYS[::-1], "a clock"),
        ("contact", [f"p{n % 4}@example.org" for n in ROWS], "an id"),
        ("PatientID", ROWS // 20, "an id"),
        ("comments", [f"the nest was never seen again {n % 5}" for n in ROWS], "free text"),
    ],
)
def test_what_only_tells_rows_apart_is_no_input_and_is_not_saved(name, values, kind, caplog):
    network = trained(saved(**{name: values}))
    assert network.input_shape == (1,)
    assert f"left out the column {name}, which looks like {kind}; keep=" in caplog.text
    assert column(network) == type(column(network))(name, "unused")
    assert datasets.load("t.csv", keep=name).input_shape[0] > 1


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("revenue", np.sort(1e9 * np.exp(NOISE / 2))[150:].repeat(2)),
        ("dose", np.sort(NOISE)),
        ("reaction_time", np.sort(NOISE)),
        ("time", NOISE**2),
        ("body mass index", 18 + SHUFFLED % 20),
        ("time", ROWS % 24),
        ("NO", 5 + SHUFFLED // 2),
        ("visit", 1 + ROWS % 3),
        ("customer", ROWS % 2),
        ("year", 2007 + ROWS // 100),
    ],
)
def test_a_measurement_is_an_input_whatever_its_order(name, values):
    assert datasets.load(saved(**{name: values})).input_shape == (2,)


def test_the_group_is_the_person_and_the_clock_has_seconds():
    table = datasets.load(saved(session=ROWS // 5, subject=ROWS // 30, date=DAYS.strftime("%m/%d/%Y"))).train.x
    assert table.group_columns == ("subject",)
    assert table.clock.times.tolist() == [day.timestamp() for day in DAYS]


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d 00:00"])
def test_a_date_is_a_few_numbers_however_it_is_written(form):
    network = trained(saved(day=DAYS[SHUFFLED].strftime(form)))
    assert column(network).parts == ("days", "weekday")
    x = encoded(network, "t.csv")
    assert (x[:, 0] - x[:, 0].min()).tolist() == SHUFFLED.tolist()
    assert len(np.unique(x[:, 1:3].round(3), axis=0)) == 7
    assert np.array_equal(encoded(network, pd.DataFrame({"day": DAYS[SHUFFLED], "a": NOISE})), x)


@pytest.mark.skipif(pd.__version__ < "3", reason="an older pandas reads only the years 1678 to 2261")
def test_an_old_date_is_read_and_one_that_means_none_is_missing():
    days = DAYS[SHUFFLED].strftime("%Y-%m-%d").tolist()
    network = trained(saved(day=["9999-12-31", "0001-01-01", None, *days[3:]]))
    x = encoded(network, "t.csv")
    assert (column(network).parts, x[:3, 0].tolist()) == (("days", "weekday"), [0, 0, 0])
    old, new = encoded(network, pd.DataFrame({"day": ["1624-01-01", "2024-01-01"], "a": 0}))[:, 0]
    assert new - old == 146_097


def test_a_later_date_is_read_in_the_order_that_training_found():
    network = trained(saved(day=DAYS[SHUFFLED].strftime("%d/%m/%Y")))
    Path("new.csv").write_text("day,a\n01/02/2024,0\n2024-02-01,0\n")
    assert len(np.unique(encoded(network, "new.csv"), axis=0)) == 1
    Path("new.csv").write_text("day,a\n01/02/2024,0\n02/13/2024,0\n")
    with pytest.raises(timlet.TimletError, match="line 3, column day: '02/13/2024' is not a date"):
        encoded(network, "new.csv")


def test_dates_that_are_categories_match_those_of_a_frame():
    days = DAYS[ROWS % 4] + pd.to_timedelta(ROWS % 2, "h")
    network = trained(saved(day=days.strftime("%Y-%m-%dT%H:%M")), text="day")
    assert np.array_equal(encoded(network, pd.DataFrame({"day": days, "a": NOISE}))[:, :4], np.eye(4)[ROWS % 4])


def test_rare_words_are_pooled_and_held_out_ones_are_not_learned():
    words = np.array(["red", "blue"], object)[ROWS % 2]
    words[:3] = "mauve", "taupe", "taupe"
    network = trained(saved(colour=words))
    assert column(network).categories == ("blue", "red", "(others)")
    assert encoded(network, pd.DataFrame({"colour": ["taupe", "new", None], "a": 0}))[:, 2].tolist() == [1, 1, 0]
    table = datasets.load("t.csv").train.x
    learned = table.learn(timlet.codec.encoding.Encoding(), (4,), np.flatnonzero(words != "blue"))
    assert learned.columns[0].categories == ("(unused 0)", "red", "(others)")


@pytest.mark.parametrize(
    ("words", "count"),
    [("AA Aa aa", 3), ("AaBb AaBB aabb", 3), ("Male male MALE", 1), ("No no NO", 1), ("iPhone iphone IPHONE", 1)],
)
def test_letter_case_counts_only_where_it_tells_categories_apart(words, count):
    network = trained(saved(w=np.array(words.split())[ROWS % 3]))
    assert len(column(network).categories) == count
    for word in words.split():
        x = encoded(network, pd.DataFrame({"w": [word], "a": 0}))[0, :count]
        assert count == 1 or column(network).categories[x.argmax()] == word


def test_large_values_keep_their_digits_and_an_export_says_how(caplog):
    counts = 1_700_000_000_000 + SHUFFLED**2
    network = trained(saved(count=counts))
    assert (encoded(network, "t.csv")[:, 0].astype(float) + column(network).offset).tolist() == counts.tolist()
    timlet.export(network, "weights.npz")
    assert f"subtract {column(network).offset:.0f} from count" in caplog.text


def test_a_constant_column_has_no_effect_until_training_sees_it_vary():
    network = trained(saved(rate=16000, site="north"))
    assert np.array_equal(encoded(network, saved("new.csv", rate=5, site="south")), encoded(network, "t.csv"))
    timlet.Trainer(network, timlet.Adam()).fit(saved("new.csv", rate=LABELS, site="north"), epochs=1, progress=False)
    assert encoded(network, "new.csv")[:, 0].tolist() == LABELS.tolist()


@pytest.mark.parametrize(("odd", "is_code"), [(-9999, True), (999.9, True), (1e20, True), (40, False), (-2.9, False)])
def test_a_rare_code_far_from_the_rest_is_a_missing_cell(odd, is_code, caplog):
    network = trained(saved(mm=np.where(ROWS % 100 == 7, odd, NOISE[::-1])))
    assert encoded(network, "t.csv")[7, 0] == np.float32(column(network).fill if is_code else odd)
    assert ("counts as missing in the column mm" in caplog.text) == is_code


def test_a_frequent_code_is_named_and_the_option_is_remembered(caplog):
    table = pd.DataFrame({"co": np.where(ROWS % 5, 5 + NOISE, -200), "label": np.where(ROWS % 7, LABELS, -200)})
    table.to_csv("t.csv", index=False)
    trained(table.assign(label=LABELS))
    assert "20% of the column co is -200, apart from the rest; if that means no value, say missing=-200" in caplog.text
    network = trained("t.csv", missing=-200)
    assert "left out 43 rows without a label" in caplog.text
    assert encoded(network, "t.csv")[0, 0] == np.float32(column(network).fill)
    assert timlet.evaluate(network, table[:70].assign(co=1.0))[1].samples == 60


def test_a_column_that_gives_the_label_away_is_named_and_kept(caplog):
    assert trained(saved(ward=np.array(["x", "y", "z"])[LABELS], sex=ROWS % 2)).input_shape == (5,)
    assert caplog.text.count("gives the label away") == caplog.text.count("the column ward gives") == 1


def test_units_and_brackets():
    network = trained(saved(w=[f"{v} kg" for v in NOISE], p=[f"({-v})" if v < 0 else v for v in NOISE]))
    assert np.array_equal(encoded(network, "t.csv"), np.float32([NOISE] * 3).T)
    assert encoded(network, pd.DataFrame({"w": ["2kg"], "p": ["(1,200.5)"], "a": 0})).tolist() == [[2, -1200.5, 0]]
    with pytest.raises(timlet.TimletError, match="it is in g, but training had kg"):
        encoded(network, pd.DataFrame({"w": ["2 g"], "p": 0, "a": 0}))
    with pytest.raises(timlet.TimletError, match="line 2, column w: '5 g' is not in kg"):
        datasets.load(saved(w=["5 g", *(f"{v} kg" for v in NOISE[1:])]))
    assert datasets.load(saved(dose=np.array(["5 mg", "10 mg"])[ROWS % 2])).input_shape == (3,)


def test_a_frames_dtypes_are_obeyed():
    frame = pd.DataFrame({"zone": pd.Categorical(ROWS % 3 * 1000), "lag": pd.to_timedelta(SHUFFLED % 9, "min")})
    x = np.asarray(datasets.load(frame.assign(label=pd.Categorical(LABELS))).train.x)
    assert np.array_equal(x, np.c_[np.eye(3)[ROWS % 3], SHUFFLED % 9 * 60])


def test_inputs_that_share_weights_share_their_fill_values():
    layers = [L.Dense(2, inputs=["left"], name="one"), L.Dense(2, inputs=["right"], name="two", weights_of="one")]
    layers += [L.Concat(inputs=["one", "two"]), L.Dense(3), L.SoftmaxCost()]
    network = timlet.Network(layers, inputs={"left": (1,), "right": (1,)})
    timlet.Trainer(network, timlet.Adam()).fit(saved(left=NOISE, right=NOISE + 9), epochs=1, progress=False)
    left, right = (each.encoding.columns[0].fill for each in network.inputs.values())
    assert left == right < 1


def test_a_selection_of_rows_has_the_same_inputs_as_its_table():
    table = datasets.load(saved(n=1001 + ROWS, subject=np.array(["ann", "bob", "cy"])[ROWS % 3])).train.x
    some = table[np.flatnonzero(ROWS % 3)]
    assert (some.input_shape(), some.group_columns) == ((1,), ("subject",))


def test_a_counter_is_no_input_where_rows_lack_their_label():
    pd.DataFrame({"n": 1001 + ROWS, "a": NOISE, "label": np.where(SHUFFLED % 3, LABELS, np.nan)}).to_csv(
        "t.csv", index=False
    )
    assert datasets.load("t.csv").input_shape == (1,)


def test_a_frame_of_inputs_keeps_its_numbers_but_shares_no_ids():
    frame = pd.DataFrame({"n": ROWS, "a": NOISE, "email": [f"secret{n}@example.org" for n in ROWS]})
    network = timlet.Network([L.Dense(3), L.SoftmaxCost()], (2,))
    timlet.Trainer(network, timlet.Adam()).fit(frame, LABELS, epochs=1, progress=False)
    network.save("shared")
    assert "secret" not in Path("shared/level1.toml").read_text()
    assert network.predict(frame).shape == (300, 3)


def test_a_few_plain_words_are_categories_and_no_sessions():
    table = datasets.load(saved(session=np.array(["morning", "noon", "evening"])[SHUFFLED % 3])).train.x
    assert (table.input_shape(), table.group_columns) == ((4,), ())


@pytest.mark.parametrize(
    ("spell", "cause"),
    [
        (lambda n: f"{n // 6}:{7 * n % 60:02}", "is no plain number"),
        (lambda n: f"{n}k" if n % 4 else f"{n / 10}M", "is no plain number"),
        (lambda n: f"{n}k" if n % 4 else f"{n}", "is no plain number"),
        (lambda n: f"{n // 60}h {n % 60}m", "is no plain number"),
        (lambda n: f"{n}{chr(65 + n % 26)}", "looks like a row id"),
    ],
)
def test_amounts_that_are_not_read_are_not_called_ids(spell, cause, caplog):
    assert column(trained(saved(size=[spell(n) for n in SHUFFLED]))).role == "unused"
    assert cause in caplog.text
