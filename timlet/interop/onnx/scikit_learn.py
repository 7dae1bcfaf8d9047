"""Graphs as skl2onnx writes them: the operators of `ai.onnx.ml`, and a classifier's labels around its scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from timlet import layers as L
from timlet.codec.codec import HeadSettings
from timlet.interop.building.steps import ImportedHead
from timlet.interop.onnx.fusing import Finder
from timlet.layers.base import CostLayer

_ML = "ai.onnx.ml"
_DENSE = ("Add", ("MatMul", "hidden", "weights"), "bias")
_YES = ("Sigmoid", _DENSE)
_NO_AND_YES = ("Concat", ("Sub", 1.0, _YES), _YES)


@dataclass(frozen=True)
class Estimator:
    """A classifier or a regressor. `scores` is the tensor of what `predict_proba` gives, or a regressor's `predict`."""

    scores: str
    labels: Sequence[str] = ()
    cost: CostLayer | None = None

    def describe(self, head: ImportedHead) -> None:
        head.cost = self.cost
        if list(self.labels) != [str(number) for number in range(len(self.labels))]:
            head.settings = HeadSettings(tuple(self.labels), label_values=tuple(self.labels))


def find_estimator(model: onnx.ModelProto, chosen: Sequence[str]) -> Estimator | None:
    """The classifier or regressor that the graph ends in, unless the user has `chosen` other outputs."""
    graph = _Graph(model.graph)
    ends = [end.name for end in model.graph.output]
    found = [estimator for end in ends if (estimator := graph.classifier(end))]
    if not found and model.producer_name == "skl2onnx" and len(ends) == 1:
        found = [estimator] if (estimator := graph.regressor(ends[0])) else []
    if len({estimator.scores for estimator in found}) != 1:
        return None
    estimator = found[0]
    if any(graph.source(output, "Identity", "ZipMap") != estimator.scores for output in chosen):
        return None
    graph.make_softmax_of_two(estimator.scores)
    return estimator


def lower_ml_operators(graph: onnx.GraphProto) -> None:
    """Replace the scaler and the choice of columns by standard operators."""
    for place, node in reversed(list(enumerate(graph.node))):
        if node.domain == _ML and (nodes := _lowered(node)):
            _replace(graph, place, nodes)


def _lowered(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    x, y, settings = node.input[0], node.output[0], _attributes(node)
    if node.op_type == "ArrayFeatureExtractor":
        return [helper.make_node("Gather", node.input, [y], node.name, axis=-1)]
    if node.op_type == "Scaler":
        return [
            _constant(f"{y}/offset", settings.get("offset", 0.0)),
            _constant(f"{y}/scale", settings.get("scale", 1.0)),
            helper.make_node("Cast", [x], [f"{y}/real"], node.name, to=onnx.TensorProto.FLOAT),
            helper.make_node("Sub", [f"{y}/real", f"{y}/offset"], [f"{y}/centred"], node.name),
            helper.make_node("Mul", [f"{y}/centred", f"{y}/scale"], [y], node.name),
        ]
    return []


class _Graph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._finder = Finder(graph)
        self._makers = {name: node for node in graph.node for name in node.output}

    def source(self, tensor: str, *passing: str) -> str:
        """The tensor that this one is made from by these operators alone."""
        for node in reversed(self._graph.node):
            if node.op_type in passing and tensor in node.output:
                tensor = node.input[0]
        return tensor

    def classifier(self, end: str) -> Estimator | None:
        """An output is the scores by label, the label of the largest score, or a flag for each score above a half."""
        node = self._makers.get(self.source(end, "Identity", "Cast", "Reshape"))
        if node is None or node.domain != _ML:
            return None
        if node.op_type == "ZipMap":
            (labels,) = _attributes(node).values()
            return self._classifier_of(node, labels)
        if node.op_type == "Binarizer" and self._is_made_by(node.input[0], "Sigmoid"):
            return self._classifier_of(node, []) if len(self._graph.output) > 1 else None
        if node.op_type == "ArrayFeatureExtractor" and self._is_made_by(node.input[1], "ArgMax"):
            classes = self._finder.array(node.input[0])
            return None if classes is None else self._classifier_of(self._makers[node.input[1]], classes)
        return None

    def regressor(self, end: str) -> Estimator | None:
        """skl2onnx stacks the targets of all samples in one column, which `predict` doesn't."""
        found = self._finder.match(("Reshape", _DENSE, "shape"), end)
        return Estimator(found[_DENSE], cost=L.MeanSquaredError()) if found else None

    def make_softmax_of_two(self, scores: str) -> None:
        """Two classes come as [1 - p, p] with p = sigmoid(z). That is softmax([-z/2, z/2]), which a cost can train."""
        if not (found := self._finder.match(_NO_AND_YES, scores)):
            return
        weights, bias = (self._finder.array(found[slot]) for slot in ("weights", "bias"))
        if weights is None or bias is None or weights.shape[1:] != (1,) or bias.size != 1:
            return
        nodes = [
            _constant(f"{scores}/weights", weights * [-0.5, 0.5]),
            _constant(f"{scores}/bias", bias.ravel() * [-0.5, 0.5]),
            helper.make_node("Gemm", [found["hidden"], f"{scores}/weights", f"{scores}/bias"], [f"{scores}/logits"]),
            helper.make_node("Softmax", [f"{scores}/logits"], [scores], axis=1),
        ]
        _replace(self._graph, list(self._graph.node).index(self._makers[scores]), nodes)

    def _classifier_of(self, reader: onnx.NodeProto, labels: ArrayLike) -> Estimator:
        names = [label.decode() if isinstance(label, bytes) else str(label) for label in np.ravel(labels).tolist()]
        return Estimator(self.source(reader.input[0], "Identity"), names)

    def _is_made_by(self, tensor: str, operator: str) -> bool:
        return tensor in self._makers and self._makers[tensor].op_type == operator


def _replace(graph: onnx.GraphProto, place: int, nodes: Sequence[onnx.NodeProto]) -> None:
    del graph.node[place]
    for node in reversed(nodes):
        graph.node.insert(place, node)


def _attributes(node: onnx.NodeProto) -> dict[str, ArrayLike]:
    return {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}


def _constant(name: str, values: ArrayLike) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.asarray(values, np.float32)))
