import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image

import timlet
from tests.support import ROOT, assert_same_end, code_blocks
from timlet import TimletError
from timlet import layers as L
from timlet.datasets import Dataset


def points(count, spread, seed):
    """Near a line."""
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(count, 1)) * [1, 2, -1, 3] + spread * rng.normal(size=(count, 4))).astype(np.float32)


TRAIN, VALIDATION = points(400, 0.1, 0), points(199, 0.1, 1)
X, IS_ANOMALY = np.concatenate([points(150, 0.1, 2), points(50, 0.3, 3)]), np.arange(200) >= 150


def trainer_for(threshold, cost=L.MeanSquaredError, **options):
    network = timlet.Network([L.Dense(1), L.Dense(4), cost(target="input", threshold=threshold)], (4,))
    return timlet.Trainer(network, timlet.Adam(0.03), 32, **options)


def trained(threshold, **options):
    trainer = trainer_for(threshold, **options)
    trainer.fit(TRAIN, validation=VALIDATION, epochs=8, progress=False)
    return trainer.network


@pytest.fixture(scope="module")
def detector():
    return trained("90%")


def test_a_score_is_the_mean_squared_error_in_scaled_units(detector):
    expected = np.square((detector.predict(X) - X) / TRAIN.std(0)).mean(1)
    np.testing.assert_allclose(detector.anomaly_scores(X), expected, rtol=1e-3)


@pytest.mark.parametrize(("share", "rank", "cost"), [("90%", 180, L.MeanSquaredError), ("99.9%", 199, L.Huber)])
def test_the_threshold_is_a_validation_score_and_is_kept(share, rank, cost):
    network = timlet.load(trained(share, cost=cost).save("saved"))
    assert network.evaluate(X).threshold == np.sort(network.anomaly_scores(VALIDATION))[rank - 1]


@pytest.mark.parametrize(
    ("labels", "options"),
    [((0, 1), {}), (("Normal", "worn"), {}), (("pump", "anomaly"), {}), (("no", "yes"), {}), ((1, 0), {"normal": 1})],
)
def test_eval_reports_the_auc_and_the_rates(detector, labels, options):
    metrics = pytest.importorskip("sklearn.metrics")
    _, found = timlet.evaluate(detector, (X, np.array(labels)[IS_ANOMALY.astype(int)]), **options)
    flags = (scores := detector.anomaly_scores(X)) > found.threshold
    auc, rates = metrics.roc_auc_score(IS_ANOMALY, scores), (flags[150:].mean(), flags[:150].mean())
    assert found.metrics == pytest.approx({"auc": auc, "detection_rate": rates[0], "false_alarm_rate": rates[1]})
    assert (auc > 0.85, 0.03 < rates[1] < 0.2) == (True, True)


def test_eval_says_where_its_samples_chose_the_threshold(detector, caplog):
    timlet.evaluate(detector, X)
    timlet.evaluate(trained(0.5), Dataset((TRAIN, None), (VALIDATION, None)))
    assert "threshold was chosen" not in caplog.text
    timlet.evaluate(detector, Dataset((TRAIN, None), (VALIDATION, None)))
    assert "The threshold was chosen on the validation split" in caplog.text


def test_what_eval_reports_without_a_threshold_or_clear_labels(detector, caplog):
    labels = np.where(IS_ANOMALY, "run", "walk")
    assert list(timlet.evaluate(trained("none"), (X, IS_ANOMALY))[1].metrics) == ["auc"]
    assert list(timlet.evaluate(detector, X)[1].metrics) == ["flagged"]
    assert list(timlet.evaluate(detector, (X, labels))[1].metrics) == ["flagged"]
    assert "say which of the labels run, walk is normal" in caplog.text
    assert timlet.evaluate(detector, Dataset((TRAIN, ["walk"] * 400), test=(X, labels)))[1].metrics["auc"] > 0.85
    with pytest.raises(TimletError, match="no label is wlak"):
        timlet.evaluate(detector, (X, labels), normal="wlak")


def test_labelled_anomalies_are_neither_trained_on_nor_in_the_threshold():
    x = np.concatenate([TRAIN, points(200, 50, 4)])
    data, trainer = timlet.datasets.load((x, np.arange(600) >= 400)), trainer_for("100%")
    trainer.fit(data, epochs=8, progress=False)
    assert max(trainer.network.scaling.std) < 4
    split, found = timlet.evaluate(trainer.network, data)
    assert (split, found.metrics) == ("validation", {"auc": 1, "detection_rate": 1, "false_alarm_rate": 0})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Dataset((X, np.where(IS_ANOMALY, "run", "walk")), (X, None)), "say which of the labels run, walk is normal"),
        (Dataset((TRAIN, None), (X, IS_ANOMALY)), "a threshold needs normal samples alone"),
        (Dataset((X, ["anomaly"] * 200), (X, None)), "too few samples are normal"),
    ],
)
def test_a_detector_refuses_to_learn_from_what_may_not_be_normal(data, message):
    with pytest.raises(TimletError, match=message):
        trainer_for("99%").fit(data, epochs=1)


def test_a_threshold_is_a_score_or_a_share_and_only_for_an_auto_encoder():
    with pytest.raises(TimletError, match='such as "99%"'):
        L.MeanSquaredError("input", threshold="101%")
    with pytest.raises(TimletError, match="threshold is for an auto-encoder"):
        timlet.Network([L.MeanSquaredError(threshold=1)], (4,))
    with pytest.raises(TimletError, match="only an auto-encoder"):
        timlet.Network([L.Dense(4)], (4,)).anomaly_scores(X)


def test_a_new_auto_encoder_learns_a_threshold_by_default_and_resumes_with_it():
    trainer_for("99%", run_dir="asked").fit(TRAIN, epochs=3)
    for epochs in (2, 3):
        (trainer := trainer_for(None, run_dir="default")).fit(TRAIN, epochs=epochs)
    assert_same_end("asked", "default")
    assert trainer.network.evaluate(X).threshold > 0


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lambda: timlet.datasets.load((X, np.arange(200) % 3)), "say which of the labels 0, 1, 2 is normal"),
        (lambda: timlet.datasets.load((X, None), hold_out=0), "no samples are held out"),
    ],
)
def test_data_that_gives_no_threshold_trains_a_plain_auto_encoder(data, cause, caplog):
    (trainer := trainer_for(None)).fit(data(), epochs=1)
    assert trainer.network.evaluate(X).threshold is None
    assert any("No anomaly threshold" in note and cause in note for note in caplog.messages)


def test_a_run_that_began_without_a_threshold_stays_so():
    """As one of 0.2.0 did."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("timlet.trainer.detecting.DEFAULT_THRESHOLD", None)
        trainer_for(None, run_dir="whole").fit(TRAIN, epochs=3)
        trainer_for(None, run_dir="parts").fit(TRAIN, epochs=1)
    trainer_for(None, run_dir="parts").fit(TRAIN, epochs=2)
    timlet.resume("parts", data=TRAIN, epochs=3)
    assert_same_end("whole", "parts")
    assert timlet.load("parts").evaluate(X).threshold is None


def test_predict_gives_verdicts_and_scores(detector, command):
    detector.save("saved")
    np.save("x.npy", X)
    command("predict saved x.npy --out answers.csv")
    table, scores = pd.read_csv("answers.csv"), detector.anomaly_scores(X)
    assert (
        table["prediction"].tolist() == np.where(scores > detector.evaluate(X).threshold, "anomaly", "normal").tolist()
    )
    np.testing.assert_allclose(table["score"], scores, rtol=1e-6)


def test_the_threshold_survives_a_resume_onnx_and_int8(detector):
    pytest.importorskip("onnx")
    trainer_for("90%", run_dir="whole").fit(TRAIN, validation=VALIDATION, epochs=3)
    for epochs in (2, 3):
        trainer_for("90%", run_dir="parts").fit(TRAIN, validation=VALIDATION, epochs=epochs)
    assert_same_end("whole", "parts")
    timlet.export(detector, "model.onnx")
    for other in (timlet.import_model("model.onnx"), timlet.quantize(detector, Dataset((TRAIN, None))).network):
        assert other.evaluate(X).threshold == detector.evaluate(X).threshold


def test_one_that_has_seen_only_walking_tells_running_from_it(real_files, command):
    with tarfile.open(real_files / "recordings" / "har.tar.xz") as archive:
        archive.extractall(filter="data")
    Path("examples").symlink_to(ROOT / "examples")
    Path("new.csv").symlink_to(min(Path("har/running").iterdir()))
    Path("har/stationary").rename("stationary")
    command("train examples/anomalies.toml --data har --hop 13 --normal walking")
    evaluated = command("eval runs/anomalies --data har --hop 13").out
    predicted = command("predict runs/anomalies new.csv").out
    _, found = timlet.evaluate("runs/anomalies", "har", hop=13)
    assert found.metrics["auc"] >= 0.95
    assert ("detection rate" in evaluated, "anomaly" in predicted) == (True, True)


def hum(seed, whine=0.0):
    """A machine's note at any phase, with noise. A worn one also whines."""
    rng, turns = np.random.default_rng(seed), np.arange(8000) / 8000
    tones = 0.3 * np.sin(2 * np.pi * (300 * turns + rng.random())) + whine * np.sin(2 * np.pi * 2500 * turns)
    return tones + 0.02 * rng.normal(size=8000)


def test_one_behind_a_feature_layer_reconstructs_the_features(capsys, command):
    for number, folder in enumerate(["train/normal"] * 12 + ["test/normal", "test/anomaly"] * 2):
        Path("fans", folder).mkdir(parents=True, exist_ok=True)
        soundfile.write(f"fans/{folder}/{number}.wav", hum(number, 0.03 * ("anomaly" in folder)), 8000)
    exec(code_blocks("docs/guides/anomalies.md", "python")[0], scope := {})
    assert float(capsys.readouterr().out.split()[-1]) > 0.99
    network, x = scope["net"], hum(99)[:7680].reshape(10, 768).astype(np.float32)
    error = network.predict(x) - network.feature_maps(x, "mel")["mel"].reshape(10, -1)
    np.testing.assert_allclose(network.anomaly_scores(x), np.square(error).mean(1), rtol=1e-4)
    threshold = network.evaluate(x).threshold
    network.save("float")
    command("quantize float --data fans --out int8")
    command("export int8 --out int8.tflite")
    command("export float --out float.onnx")
    command("export float --out float.safetensors")
    command("import float.safetensors --out imported")
    for other in ("float", "int8", "imported"):
        found = timlet.evaluate(other, "fans")[1]
        assert (found.threshold, found.metrics["detection_rate"] > 0.9) == (threshold, True)
        assert found.metrics["false_alarm_rate"] < 0.1
    assert "anomaly" in command("predict int8 fans/test/anomaly/13.wav").out


def test_features_that_dont_fit_the_output_are_named():
    with pytest.raises(TimletError, match="the 3x8x1 features of mel, but it gets 5"):
        timlet.Network([L.LogMel(64, bands=8, name="mel"), L.Dense(5), L.MeanSquaredError("mel")], (128,))


def write_table(folder):
    labels = np.where(IS_ANOMALY, "anomaly", "normal")
    Path(folder).mkdir()
    pd.DataFrame(TRAIN, columns=[*"abcd"]).assign(label="normal").to_csv(f"{folder}/train.csv", index=False)
    worse = np.where(IS_ANOMALY[:, None], points(200, 2, 5), X)
    pd.DataFrame(worse, columns=[*"abcd"]).assign(label=labels).to_csv(f"{folder}/test.csv", index=False)
    return [4]


def write_images(folder):
    """As MVTec AD lays them out, with masks of the defects that an auto-encoder has no use for."""
    for number, place in enumerate(["train/good"] * 300 + ["test/good", "test/crack", "ground_truth/crack"] * 20):
        pixels = 128 + 12 * points(1, 2 if "crack" in place else 0.1, number).reshape(2, 2)
        name = f"{number - 1}_mask" if "truth" in place else number
        Path(folder, place).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"{folder}/{place}/{name}.png")
    return [2, 2, 1]


@pytest.mark.parametrize("write", [write_table, write_images])
def test_tables_and_images_keep_their_threshold_at_level_2_and_in_int8(write, command):
    Path("r.toml").write_text(
        f"""layer = [
            {{ type = "dense", units = 1 }},
            {{ type = "dense", units = 4 }},
            {{ type = "mean_squared_error", target = "input" }},
        ]
        network = {{ input_shape = {write("data")} }}
        training = {{ epochs = 10, batch_size = 16, optimizer = {{ type = "adam", learning_rate = 0.03 }} }}"""
    )
    command("train r.toml --data data --out run")
    command("export run --to checkpoint --level 2 --out level2")
    command("quantize level2 --data data --out int8")
    whole, *others = (timlet.evaluate(each, "data")[1] for each in ("run", "level2", "int8"))
    for found in (whole, *others):
        assert (found.threshold, found.metrics["auc"] > 0.95) == (whole.threshold, True)
        assert found.metrics["detection_rate"] > 0.9 > 0.15 > found.metrics["false_alarm_rate"]


def test_which_label_is_normal_goes_with_the_weights(command):
    labels = np.where(IS_ANOMALY, "run", "walk")
    trainer = trainer_for("90%")
    trainer.fit(timlet.datasets.load((X, labels), normal="walk"), epochs=30, progress=False)
    timlet.quantize(trainer.network, Dataset((TRAIN, None))).network.save("int8")
    assert timlet.evaluate("int8", (X, labels), "all")[1].metrics["auc"] > 0.85
    printed = command("export int8 --out int8.tflite")
    assert "for an anomaly if its score is above" in printed.out + printed.err


def test_a_threshold_below_the_noise_of_int8_moves():
    train, validation, fresh = (points(count, 0.003, seed) for seed, count in enumerate((2000, 500, 1000)))
    trainer = trainer_for("95%")
    trainer.fit(train, validation=validation, epochs=20, progress=False)
    int8 = timlet.quantize(trainer.network, Dataset((train, None))).network
    scores, threshold = int8.anomaly_scores(fresh), int8.evaluate(fresh).threshold
    assert np.mean(scores > trainer.network.evaluate(fresh).threshold) > 0.2
    assert 0.02 < np.mean(scores > threshold) < 0.09
    assert np.mean(int8.anomaly_scores(X) > threshold) > 0.9
