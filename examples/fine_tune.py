"""Import MLPerf Tiny's ResNet-8, teach it Fashion-MNIST through a new head, and export it as ONNX.

    python examples/fine_tune.py pretrainedResnet.h5 [SAMPLES]

The model is benchmark/training/image_classification/trained_models/pretrainedResnet.h5 in mlcommons/tiny.
"""

import sys

import numpy as np

import timlet
from timlet import layers as L


def like_cifar(images):
    """ResNet-8 takes 32x32 RGB, with values from 0 to 255."""
    return np.pad(images.reshape(-1, 28, 28, 1), [(0, 0), (2, 2), (2, 2), (0, 0)]).repeat(3, axis=-1)


samples = int(sys.argv[2]) if len(sys.argv) > 2 else 10_000
data = timlet.datasets.load("fashion-mnist")

resnet = timlet.import_model(sys.argv[1])
head = [L.Dense(len(data.classes), name="head"), L.SoftmaxCost()]
net = timlet.with_head(resnet, head, classes=data.classes)

trainer = timlet.Trainer(net, timlet.Adam(1e-3), batch_size=32, run_dir="runs/resnet8-fashion")
trainer.fit(like_cifar(data.train.x[:samples]), data.train.y[:samples], epochs=5)

scores = net.evaluate(like_cifar(data.test.x[:samples]), data.test.y[:samples])
print(f"test accuracy {scores.accuracy:.3f}")
print(timlet.export(net, "runs/resnet8-fashion.onnx").details)
