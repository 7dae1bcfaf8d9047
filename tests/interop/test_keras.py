"""Models that the installed Keras builds and saves, against its own outputs."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import timlet
from tests.interop.support import assert_close, types_of
from timlet import TimletError
from timlet.interop.keras.layers import LAYERS

pytestmark = pytest.mark.filterwarnings("ignore:::keras", "ignore:::torch", "ignore::DeprecationWarning")


def classifier(keras, k):
    return keras.Sequential([
        k.Input((14, 11, 3)), k.Rescaling(1 / 255, -0.5), k.RandomFlip(),
        k.Conv2D(6, (4, 3), 2, "same", activation="relu"), k.BatchNormalization(epsilon=0.01, scale=False),
        k.DepthwiseConv2D(3, 2, "same", depth_multiplier=2), k.ReLU(6), k.ZeroPadding2D(((1, 2), (0, 1))),
        k.SeparableConv2D(5, 2, depth_multiplier=2, activation=k.LeakyReLU(0.1)), k.MaxPooling2D(3, 2, "same"),
        k.Flatten(), k.Dropout(0.2), k.Dense(7, "tanh", use_bias=False), k.Dense(4, "softmax"),
    ])  # fmt: skip


def branches(keras, k):
    x = k.Input((9, 12, 2))
    y = k.Conv2D(4, 3, padding="same", dilation_rate=2, groups=2)(
        k.Normalization(mean=[100, 90], variance=[4e3, 3e3])(x)
    )
    shared = k.Conv2D(4, 1, activation="hard_swish")
    y = k.Add()([shared(shared(y)), y, k.Activation("gelu")(y)])
    gate = k.Dense(4, "hard_sigmoid")(k.GlobalAveragePooling2D()(y))
    y = k.Concatenate()([k.Multiply()([y, gate]), k.Subtract()([k.PReLU(shared_axes=[1, 2])(y), k.ELU()(y)])])
    y = k.UpSampling2D((1, 2))(k.AveragePooling2D((2, 3), 2, "same")(k.Average()([y, k.Activation("silu")(y)])))
    y = k.Concatenate(axis=1)([y, k.Softmax(axis=2)(y)])
    y = k.Dense(3, "selu")(k.Permute((2, 3, 1))(k.LayerNormalization(axis=[2, 3])(y)))
    return keras.Model(x, k.GlobalMaxPooling2D(keepdims=True)(y))


def nested(keras, k):
    def block(**options):
        return [k.Conv2D(3, 3, padding="same", **options), k.BatchNormalization(), k.Conv2D(3, 3, padding="same")]

    frozen = keras.Sequential([k.Input((6, 5, 3)), *block()])
    frozen.trainable = False
    start = k.Input((6, 5, 3))
    inner = keras.Model(start, k.Add()([keras.Sequential(block(trainable=False))(start), start]))
    x = k.Input((6, 5, 3))
    y = inner(inner(frozen(k.Rescaling([0.01, 0.02, 0.03])(x), training=False)))
    return keras.Model(x, k.Dense(2, "sigmoid")(k.Flatten()(y)))


def operations(keras, k):
    x = k.Input((5, 4, 3))
    y = k.Conv2D(4, 2)(x / 127.5 - 1)
    y = keras.ops.relu(2 - y) * 0.5 + y
    return keras.Model(x, keras.ops.log_softmax(keras.ops.mean(keras.ops.concatenate([y, y * y], -1), [1, 2])))


def rearranging(keras, k):
    x, ops = k.Input((5, 4)), keras.ops
    y = k.Conv2D(3, 2)(k.Resizing(5, 4)(ops.expand_dims(x / 255, -1)))
    y = ops.squeeze(k.Dense(1)(ops.transpose(y, (0, 3, 1, 2))), -1)
    return keras.Model(x, ops.expand_dims(ops.reshape(y, (-1, 2, 6)), (1, -1)))


def namesakes(keras, k):
    """Each of these operations has the name of a layer."""
    x, ops = k.Input((6, 3)), keras.ops
    y = k.Conv1D(4, 3)(x / 255)
    y = ops.concatenate([ops.add(y, y), ops.softmax(y, axis=1), ops.multiply(y, ops.subtract(1, y))], axis=1)
    y = keras.activations.relu(ops.reshape(y, (-1, 4, 12)), max_value=0.5)
    return keras.Model(x, k.Dense(2)(ops.average(k.Average()([y, ops.tanh(y)]), axis=1)))


def subscripts(keras, k):
    x = k.Input((5, 4, 6))
    y = k.Add()([k.Conv2D(3, 1)(x[..., 3:] / 255), keras.ops.cast(x[:, :, :, ::2], "float32") / 255])
    return keras.Model(x, y[:, None, 1:-1, -2][..., 0, None])


def partly_frozen(keras, k):
    """Keras writes what trains first, whichever model it is in. Two layers of one name leave only that order."""
    base = keras.Sequential([k.Input((4,)), k.Dense(4, "tanh", name="twin"), k.BatchNormalization(), k.Dense(4)])
    base.trainable = False
    base.layers[-1].trainable = True
    inner = keras.Sequential([k.Input((4,)), base, k.Dense(4, name="twin")])
    return keras.Sequential([k.Input((4,)), k.Rescaling(0.01), inner])


def signal(keras, k):
    return keras.Sequential([
        k.Input((31, 3)), k.Rescaling(0.01), k.Conv1D(5, 4, 2, "same"),
        k.Conv1D(4, 3, padding="causal", dilation_rate=2), k.BatchNormalization(scale=1), k.SeparableConv1D(6, 3),
        k.DepthwiseConv1D(2), k.MaxPooling1D(), k.ZeroPadding1D((2, 2)), k.Cropping1D((1, 0)),
        k.UpSampling1D(), k.AveragePooling1D(3), k.Dense(4), k.Conv1DTranspose(2, 3, 2, "same"), k.Reshape((-1, 4)),
        k.GlobalAveragePooling1D(),
    ])  # fmt: skip


def decoder(keras, k):
    return keras.Sequential([
        k.Input((5,)), k.Rescaling(0.01), k.Dense(24), k.Reshape((2, 3, 4)), k.Conv2DTranspose(3, 3, 2, "same"),
        k.Conv2DTranspose(2, (4, 2), 2, "same"), k.Conv2DTranspose(2, (3, 2), (2, 3)),
        k.Cropping2D(((1, 2), (0, 3))), k.Conv2DTranspose(2, 1, 2, "same"),
    ])  # fmt: skip


def randomized(model):
    random = np.random.default_rng(0)
    for weight in model.weights:
        spread = 1 / np.sqrt(np.prod(weight.shape[:-1])) if "kernel" in weight.name else 0.5
        values = random.normal(0, spread, weight.shape)
        weight.assign(np.exp(values) if weight.name in ("moving_variance", "gamma") else values)
    return model, random.uniform(0, 255, (3, *model.input_shape[1:])).astype(np.float32)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.parametrize(
    "build",
    [classifier, branches, nested, partly_frozen, operations, namesakes, subscripts, rearranging, signal, decoder],
)
def test_it_agrees_with_keras(keras, build, suffix):
    model, x = randomized(build(keras, keras.layers))
    model.save(f"model.{suffix}")
    assert_close(timlet.import_model(f"model.{suffix}").predict(x), model(x, training=False).detach().numpy())


def test_the_result_is_an_ordinary_network(keras):
    model = classifier(keras, keras.layers)
    model.save("model.keras")
    network = timlet.import_model("model.keras", classes=[*"abcd"])
    assert network.scaling == timlet.Scaling(127.5, 255)
    assert (types_of(network)[0], types_of(network)[-1]) == ("conv2d", "softmax_cost")
    assert network.nodes[0].name == model.layers[2].name
    assert timlet.import_model("model.keras", output=model.layers[2].name).output_shape == (7, 6, 6)


def test_channels_first(keras):
    k, first = keras.layers, {"data_format": "channels_first"}
    layers = [k.Conv2D(4, 3, 2, "same", **first), k.BatchNormalization(axis=1), k.MaxPooling2D(**first), k.Flatten()]
    model, x = randomized(keras.Sequential([k.Input((3, 8, 10)), *layers, k.Dense(2)]))
    model.save("model.keras")
    network = timlet.import_model("model.keras")
    assert "permute" not in types_of(network)
    assert_close(network.predict(np.moveaxis(x, 1, -1)), model(x, training=False).detach().numpy())


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float32"])
def test_half_precision_is_said_to_become_float32(keras, capsys, policy, suffix):
    inner = keras.Sequential([keras.layers.Dense(2, dtype=policy), keras.layers.Dense(2, dtype=policy)])
    keras.Sequential([keras.Input((3,)), inner]).save(f"model.{suffix}")
    timlet.import_model(f"model.{suffix}")
    assert capsys.readouterr().err.count("half precision. It now runs in float32") == (policy != "float32")


def test_free_sizes_must_be_given(keras):
    keras.Sequential([keras.Input((None, None, 3)), keras.layers.Conv2D(2, 3)]).save("model.keras")
    with pytest.raises(TimletError, match=r"is \?x\?x3; fix the free sizes with input_shape="):
        timlet.import_model("model.keras")
    with pytest.raises(TimletError, match="8x9x1 doesn't fit"):
        timlet.import_model("model.keras", input_shape=(8, 9, 1))
    assert timlet.import_model("model.keras", input_shape=(8, 9, 3)).output_shape == (6, 7, 2)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_one_message_lists_all_that_is_unsupported(keras, suffix):
    k = keras.layers
    inner = keras.Sequential([k.Dense(3), k.RNN(k.LSTMCell(2), return_sequences=True, name="memory")])
    keras.Sequential([
        k.Input((4, 4, 1)), k.Lambda(lambda x: Path("ran").touch() or x, (4, 4, 1), name="code"),
        k.UpSampling2D(interpolation="bicubic", name="up"), k.Reshape((8, 8)), inner,
        k.Dense(2, "softsign", name="last"),
    ]).save(f"model.{suffix}")  # fmt: skip
    Path("ran").unlink(missing_ok=True)
    with pytest.raises(TimletError) as raised:
        timlet.import_model(f"model.{suffix}")
    assert str(raised.value) == (
        f"model.{suffix}: can't import Lambda, whose code is never run (at code); UpSampling2D with "
        "interpolation='bicubic' (at up); RNN (at memory); Dense with activation='softsign' (at last)"
    )
    assert not Path("ran").exists()


def test_resizing_and_moving_the_batch_are_refused(keras):
    x = keras.Input((4, 4, 1))
    keras.Model(x, keras.ops.expand_dims(x, 0)).save("expanded.keras")
    keras.Model(x, keras.ops.transpose(x, (1, 0, 2, 3))).save("transposed.keras")
    keras.Model(x, keras.layers.Resizing(2, 4, "nearest")(x)).save("resized.keras")
    for name, reason in {"expanded": "batch's axis", "transposed": "batch's axis", "resized": "not 2x4"}.items():
        with pytest.raises(TimletError, match=reason):
            timlet.import_model(f"{name}.keras")


@pytest.mark.parametrize(
    ("operation", "reason"),
    [
        (lambda ops, x: ops.average(x, axis=1, weights=np.arange(4.0)), "Average with weights="),
        (lambda ops, x: ops.average(x), "across the samples"),
        (lambda ops, x: ops.softmax(x, axis=None), "across the samples"),
        (lambda ops, x: ops.max(x, axis=1, initial=2), "Max with initial=2"),
        (lambda ops, x: ops.cast(x, "int32"), "Cast with dtype='int32'"),
        (lambda ops, x: x[0], "batch's axis"),
        (lambda ops, x: x[:, ::-1], "reverses"),
    ],
)
def test_an_operation_that_would_differ_is_refused(keras, operation, reason):
    x = keras.Input((4, 3))
    keras.Model(x, operation(keras.ops, x)).save("model.keras")
    with pytest.raises(TimletError, match=reason):
        timlet.import_model("model.keras")


def test_a_users_layer_is_not_the_operation_of_its_name(keras):
    class Gelu(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    keras.Sequential([keras.Input((3,)), Gelu()]).save("model.h5")
    with pytest.raises(TimletError, match="can't import Gelu"):
        timlet.import_model("model.h5")


def test_every_augmentation_that_is_left_out_does_nothing_in_keras(keras):
    needed = {"RandomBrightness": [0.5], "RandomContrast": [0.5], "RandomHue": [0.5], "RandomPosterization": [2]}
    needed |= {"RandomRotation": [0.5], "RandomSaturation": [0.5], "RandomSharpness": [0.5]}
    needed |= {"RandomColorDegeneration": [0.5], "RandomTranslation": [0.5, 0.5], "RandomZoom": [0.5]}
    x = np.random.default_rng(0).uniform(0, 255, (4, 6, 6, 3)).astype(np.float32)
    for kind in (kind for kind, converter in LAYERS.items() if converter.augments):
        layer = getattr(keras.layers, kind)(*needed.get(kind, ()))
        np.testing.assert_array_equal(layer(x, training=False).numpy(), x, kind)


@pytest.mark.parametrize(
    ("build", "note"),
    [
        (lambda k: k.Dense(2, kernel_regularizer="l2"), "regularizers are left out"),
        (lambda k: k.Dense(2, activity_regularizer="l1"), "regularizers are left out"),
        (lambda k: k.BatchNormalization(gamma_constraint="non_neg"), "constraints on its weights are left out"),
        (lambda k: k.Dropout(0.5, noise_shape=(None, 1, 3)), "noise_shape is left out"),
        (lambda k: k.Dense(2), ""),
    ],
)
def test_what_will_train_differently_has_a_note(keras, capsys, build, note):
    x = keras.Input((4, 3))
    keras.Model(x, keras.layers.Conv1D(1, 1)(build(keras.layers)(x))).save("model.keras")
    timlet.import_model("model.keras")
    said = capsys.readouterr().err
    assert note in said
    assert len(said.splitlines()) == bool(note)


def test_the_dialect_of_keras_2():
    """Nested models count their calls from 1, weights keep old names, and hard_sigmoid has another slope."""

    def layer(kind, name, *calls, **config):
        return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": list(calls)}

    inner = [layer("Dense", "fc", units=2, use_bias=False, activation="hard_sigmoid")]
    layers = [
        layer("InputLayer", "in", batch_input_shape=[None, 2]),
        layer("Sequential", "inner", [["in", 0, 0, {}]], layers=inner),
        layer("TFOpLambda", "minus", ["_CONSTANT_VALUE", -1, 1.0, {"y": ["inner", 1, 0]}], function="math.subtract"),
        layer("TFOpLambda", "half", ["minus", 0, 0, {"y": 2.0, "name": None}], function="math.truediv"),
        layer("TensorFlowOpLayer", "rest", [["half", 0, 0, {}]], node_def={"op": "Sub"}, constants={"0": 2.0}),
    ]
    model = layer("Model", "old", layers=layers, input_layers=[["in", 0, 0]], output_layers=[["rest", 0, 0]])
    with h5py.File("old.h5", "w") as file:
        file.attrs.update(model_config=np.bytes_(json.dumps(model)), keras_version=np.bytes_("2.2.4"))
        file["model_weights/inner/fc_3/kernel:0"] = [[1.0, 0.0], [0.0, 2.0]]
        file["model_weights/inner"].attrs["weight_names"] = np.array([b"fc_3/kernel:0"])
    assert_close(timlet.import_model("old.h5").predict([[1, -1]]), np.array([[1.85, 1.55]]))
