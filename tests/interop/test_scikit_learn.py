"""scikit-learn's networks and scalers, through skl2onnx, against scikit-learn's own answers."""

import warnings

import numpy as np
import onnx
import pytest

import timlet
from tests.interop.support import assert_close, types_of
from timlet import TimletError

_MISSING = "skl2onnx is not installed; `make peers` installs it"
X = np.random.default_rng(0).normal([1000, 0, -5, 2], [3, 0.01, 1, 20], (60, 4)).astype(np.float32)
Y = np.digitize(X[:, 2], [-5.5, -4.5])


@pytest.fixture(scope="module")
def sklearn():
    pytest.importorskip("skl2onnx", reason=_MISSING)
    import sklearn.compose
    import sklearn.neural_network
    import sklearn.pipeline
    import sklearn.preprocessing

    return sklearn


@pytest.fixture
def fitted(sklearn):
    """Fits a pipeline that ends in a small network, writes it as model.onnx, and gives it."""
    from skl2onnx import to_onnx

    def fit(y, kind="MLPClassifier", scaler=None, dtype=np.float32, activation="relu", **options):
        settings = {"hidden_layer_sizes": (6,), "activation": activation, "learning_rate_init": 0.05}
        network = getattr(sklearn.neural_network, kind)(max_iter=20, random_state=0, **settings)
        pipeline = sklearn.pipeline.make_pipeline(scaler or sklearn.preprocessing.StandardScaler(), network)
        with warnings.catch_warnings(action="ignore"):  # so few epochs don't converge
            pipeline.fit(X, y)
            onnx.save(to_onnx(pipeline, X[:1].astype(dtype), options=options or None), "model.onnx")
        return pipeline

    return fit


@pytest.mark.parametrize("options", [{}, {"zipmap": False}, {"zipmap": "columns"}, {"dtype": np.float64}])
@pytest.mark.parametrize("labels", [[0, 1, 2], [2, 1, 7], ["Zoë", "b", "a"], ["yes", "no", "no"], [-1, 1, 1]])
def test_a_classifier_keeps_its_probabilities_and_its_labels(fitted, labels, options):
    y = np.array(labels)[Y]
    if options.get("zipmap") == "columns" and labels[0] in ("Zoë", -1):
        options = {"zipmap": False, "output_class_labels": True}  # such labels make no names for columns
    pipeline, network = fitted(y, **options), timlet.import_model("model.onnx")
    assert types_of(network) == ["dense", "relu", "dense", "softmax_cost"]
    assert network.classes == list(map(str, pipeline.classes_))
    assert_close(network.predict(X), pipeline.predict_proba(X), 1e-4)
    assert network.evaluate(X, y).accuracy == pytest.approx(pipeline.score(X, y))


def test_a_classifier_is_fine_tuned_from_a_table_of_its_own_labels(fitted, command):
    y = np.array([3, 1, 7])[Y]
    pipeline = fitted(y)
    np.savetxt("table.csv", np.c_[X, y], "%.9g", ",", header="a,b,c,d,label", comments="")
    command("import model.onnx --out net")
    command("train net --start-from net --data table.csv --epochs 1 --out run")
    tuned = timlet.load("run")
    assert tuned.classes == ["1", "3", "7"]
    assert tuned.evaluate(X, y).accuracy > pipeline.score(X, y) - 0.1 > 0.7


@pytest.mark.parametrize("options", [{}, {"zipmap": False}])
def test_several_labels_to_a_sample(fitted, options):
    pipeline = fitted(np.c_[Y == 0, Y > 0, X[:, 0] > 1000].astype(int), activation="tanh", **options)
    network = timlet.import_model("model.onnx")
    assert types_of(network) == ["dense", "tanh", "dense", "sigmoid_cost"]
    assert_close(network.predict(X), pipeline.predict_proba(X), 1e-4)


@pytest.mark.parametrize("y", [X[:, 2], X[:, 1:3]])
def test_a_regressor_gives_a_row_for_each_sample(fitted, y):
    pipeline, network = fitted(y, "MLPRegressor", activation="logistic"), timlet.import_model("model.onnx")
    assert types_of(network) == ["dense", "sigmoid", "dense", "mean_squared_error"]
    assert_close(network.predict(X), pipeline.predict(X).reshape(len(X), -1), 1e-4)


@pytest.mark.parametrize("name", ["StandardScaler", "MinMaxScaler", "RobustScaler", "MaxAbsScaler"])
def test_a_scaler_is_the_networks_scaling(sklearn, fitted, name):
    pipeline = fitted(Y, scaler=getattr(sklearn.preprocessing, name)())
    network = timlet.import_model("model.onnx")
    assert_close(network.feature_maps(X, "input")["input"], pipeline[0].transform(X), 1e-4)
    assert_close(network.predict(X), pipeline.predict_proba(X), 1e-4)


def test_a_scaler_for_some_columns(sklearn, fitted):
    parts = [("some", sklearn.preprocessing.StandardScaler(), [3, 0, 1])]
    pipeline = fitted(Y, scaler=sklearn.compose.ColumnTransformer(parts, remainder="passthrough"))
    assert_close(timlet.import_model("model.onnx").predict(X), pipeline.predict_proba(X), 1e-4)


def test_the_users_choice_of_output_and_of_names_holds(fitted):
    y = np.array([2, 1, 7])[Y]
    pipeline = fitted(y)
    named = timlet.import_model("model.onnx", output="output_probability", classes=["one", "two", "seven"])
    assert named.classes == ["one", "two", "seven"]
    assert named.evaluate(X, y).accuracy == pytest.approx(pipeline.score(X, y))
    assert timlet.import_model("model.onnx", output="next_activations").output_shape == (6,)
    with pytest.raises(TimletError, match="can't import ArgMax"):
        timlet.import_model("model.onnx", output="output_label")


def test_other_steps_are_refused_by_name(sklearn, fitted):
    fitted(Y, scaler=sklearn.preprocessing.Normalizer())
    with pytest.raises(TimletError, match=r"can't import ai.onnx.ml.Normalizer \(at Normalizer\)$"):
        timlet.import_model("model.onnx")
