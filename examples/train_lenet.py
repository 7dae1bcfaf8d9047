"""Train LeNet on Fashion-MNIST. Stop it whenever you like: run it again, and it goes on to the same bits."""

import timlet
from timlet import layers as L

data = timlet.datasets.load("fashion-mnist")
net = timlet.Network(
    [L.Conv2D(20, 5), L.MaxPool(2), L.Conv2D(50, 5), L.MaxPool(2),
     L.Flatten(), L.Dense(500), L.ReLU(), L.Dense(10), L.SoftmaxCost()],
    input_shape=(28, 28, 1), seed=0,
)  # fmt: skip
trainer = timlet.Trainer(net, timlet.Adam(1e-3), batch_size=64, run_dir="runs/lenet-adam")
trainer.fit(data, epochs=5)

for outputs, label in zip(net.predict(data.test.x[:5]), data.test.y, strict=False):
    print(f"{net.classes[outputs.argmax()]} ({outputs.max():.0%}); the label is {net.classes[label]}")

net.save("runs/lenet-to-share", level=2)  # the weights alone: level 3 would hold training samples
