"""Write VERSION.tar.xz beside this file: tiny models as the installed Keras saves them, with an input and its output.

Keras 2 needs its TensorFlow and tensorflow-model-optimization. Keras 3 runs on any back end.
"""

import io
import tarfile
import tempfile
from pathlib import Path

import keras
import numpy as np
from keras import layers as k

IS_KERAS_2 = keras.__version__.startswith("2")


def chain():
    """Layers of one class and shape, with and without weights between them."""
    return keras.Sequential([
        k.Input((4, 4, 2)), k.Conv2D(2, 1), k.BatchNormalization(), k.ReLU(), k.Conv2D(2, 1), k.PReLU(),
        k.Flatten(), k.Dense(3, "tanh"), k.Dropout(0.5), k.Dense(3, "tanh"), k.Dense(3),
    ])  # fmt: skip


def nested():
    """Partly frozen two levels down, with a layer that two models share."""
    base = keras.Sequential([k.Input((3,)), k.Dense(3, name="a"), k.BatchNormalization(name="b"), k.Dense(3, name="c")])
    base.trainable = False
    base.layers[-1].trainable = True
    start, shared = k.Input((3,)), k.Dense(3, "tanh", name="shared")
    inner = keras.Model(start, k.Dense(3, name="e", trainable=False)(k.Dense(3, name="d")(shared(base(start)))))
    x = k.Input((3,))
    return keras.Model(x, k.Dense(3, name="g")(shared(inner(k.Dense(3, name="f")(x)))))


def augmented():
    x = k.Input((4, 4, 2))
    y = keras.Sequential([k.RandomRotation(0.2), k.RandomZoom(0.2)])(k.RandomFlip()(x))
    return keras.Model(x, k.Conv2D(2, 3)(k.RandomContrast(0.5)(k.RandomTranslation(0.2, 0.2)(y))))


def mixed():
    x = k.Input((4,))
    return keras.Model(x, k.Dense(2, dtype="float32")(k.Dense(3, dtype="mixed_float16")(x)))


def sliced():
    x = k.Input((5, 6))
    y = k.Concatenate()([k.Conv1D(2, 1)(x[:, :, 3:6]), x[:, :, ::2]])
    return keras.Model(x, k.Dense(2)(y[:, -1]))


def pruned():
    """Random weights under a mask, as an optimizer's last step leaves them."""
    import tensorflow_model_optimization as tfmot

    return tfmot.sparsity.keras.prune_low_magnitude(keras.Sequential([
        k.Conv2D(2, 1, input_shape=(4, 4, 2)), k.BatchNormalization(), k.DepthwiseConv2D(2), k.SeparableConv2D(2, 2),
        k.Flatten(), k.Dense(3, "tanh", trainable=False), k.Dense(3),
    ]))  # fmt: skip


def randomize(model, random):
    for weight in model.weights:
        values = random.integers(-8, 9, tuple(weight.shape)) / 8
        if "mask" in weight.name or "variance" in weight.name:
            values = (values > -0.5) + ("variance" in weight.name)
        if "pruning_step" not in weight.name:
            weight.assign(values.astype(np.float32))


def save(build, folder):
    model, random, stem = build(), np.random.default_rng(0), f"{folder}/{build.__name__}"
    randomize(model, random)
    model.save(f"{stem}.keras")
    try:
        model.save(f"{stem}.h5")
    except TypeError:  # Keras 3.3 can't write every model so
        Path(f"{stem}.h5").unlink()
    Path(f"{stem}.json").write_text(model.to_json())
    model.save_weights(f"{stem}.weights.h5")
    if IS_KERAS_2:
        model.save_weights(f"{stem}_weights.h5")  # any other ending chooses the older layout
    x = random.normal(size=(2, *model.input_shape[1:])).astype(np.float32)
    np.savez(f"{stem}.npz", x=x, y=model.predict(x, verbose=0))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for build in [chain, nested, augmented, mixed, sliced] + [pruned] * IS_KERAS_2:
            save(build, folder)
        with tarfile.open(Path(__file__).with_name(f"{keras.__version__}.tar.xz"), "w:xz") as archive:
            for path in sorted(Path(folder).iterdir()):
                member = tarfile.TarInfo(path.name)  # with no owner and no date
                member.size = path.stat().st_size
                archive.addfile(member, io.BytesIO(path.read_bytes()))
