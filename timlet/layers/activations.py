from timlet.layers.base import Frame, Layer, Shape, Spec, recorded


class ReLU(Layer, type="relu"):
    """y = max(x, 0)"""

    def declare(self, x: Shape) -> Spec:
        return Spec(output=x)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.relu(f.x, f.y)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.relu_backward(f.y, f.dy, f.dx)
