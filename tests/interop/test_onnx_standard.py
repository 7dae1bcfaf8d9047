"""The ONNX standard's own node tests. Each passes or is refused by name, and the docs give the count of both."""

import importlib
import re
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as standard

from tests.interop.support import imported_outputs, node
from tests.support import ROOT
from timlet import TimletError
from timlet.interop.onnx.operators import OPERATORS

MODULES = {"BatchNormalization": "batch_normalization", "InstanceNormalization": "instance_normalization"}


def cases():
    """Importing an operator's module makes its cases, and making every operator's takes long.

    Those on sequences or on empty tensors are left out: no operator could take them.
    """
    with warnings.catch_warnings(action="ignore"):
        for operator in OPERATORS:
            importlib.import_module(f"{standard.__name__}.{MODULES.get(operator, operator.lower())}")
    for case in standard._NodeTestCases:
        graph = case.model.graph
        if "_expanded" not in case.name and graph.input[0].type.HasField("tensor_type"):
            inputs, outputs = (
                [numpy_helper.to_array(a) if isinstance(a, onnx.TensorProto) else np.asarray(a) for a in arrays]
                for arrays in case.data_sets[0]
            )
            if graph.node[0].op_type in OPERATORS and inputs[0].size:
                yield case, inputs, outputs


def as_given(graph, inputs, outputs):
    """The first axis is the batch."""
    return inputs[0], outputs[0]


def as_one_sample(graph, inputs, outputs, fed=1):
    """The first `fed` inputs are cut from one row of values, and the outputs are joined into one."""
    row = np.concatenate([x.ravel() for x in inputs[:fed]])[None]
    ends = np.cumsum([0, *(x.size for x in inputs[:fed])])
    for number, (value, x) in enumerate(zip(graph.input[:fed], inputs, strict=False)):
        arguments = {"from": ends[[number]], "to": ends[[number + 1]], "axis": [1], "shape": x.shape}
        graph.initializer.extend(numpy_helper.from_array(np.int64(a), f"{k}{number}") for k, a in arguments.items())
        graph.node.insert(0, node("Reshape", f"cut{number},shape{number}", value.name))
        graph.node.insert(0, node("Slice", f"row,from{number},to{number},axis{number}", f"cut{number}"))
    graph.input[0].CopyFrom(helper.make_tensor_value_info("row", graph.input[0].type.tensor_type.elem_type, row.shape))
    names = graph.node[-1].output if graph.node[-1].op_type == "Split" else [graph.output[0].name]
    graph.node.extend([node("Flatten", name, f"flat_{name}", axis=0) for name in names])
    graph.node.append(node("Concat", ",".join(f"flat_{name}" for name in names), "joined", axis=1))
    graph.output[0].name = "joined"
    return row, np.concatenate([y.ravel() for y in outputs[: len(names)]])[None]


def all_as_one_sample(graph, inputs, outputs):
    return as_one_sample(graph, inputs, outputs, len(inputs))


def refusal(case, inputs, outputs, arrange):
    """Inputs that are not fed become weights. Optional outputs, such as a dropout's mask, are not asked for."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph = model.graph
    if arrange is not all_as_one_sample:
        graph.initializer.extend(map(numpy_helper.from_array, inputs[1:], (value.name for value in graph.input[1:])))
    try:
        x, expected = arrange(graph, inputs, outputs)
        del graph.input[1:], graph.output[1:]
        onnx.save(model, "case.onnx")
        _, y = imported_outputs("case.onnx", x[None] if x.ndim == 1 else x)
    except TimletError as error:
        return str(error)
    assert y.squeeze().shape == expected.squeeze().shape, case.name
    np.testing.assert_allclose(y.reshape(expected.shape), expected, rtol=case.rtol, atol=case.atol, err_msg=case.name)
    return None


def test_each_case_passes_or_is_refused_and_the_docs_say_which():
    passed, refused = Counter(), Counter()
    for case, inputs, outputs in cases():
        operator = case.model.graph.node[0].op_type
        ways = [as_given]
        if inputs[0].dtype in (np.float32, np.float64):
            ways += [as_one_sample] + [all_as_one_sample] * (len(inputs) > 1 and len({x.dtype for x in inputs}) == 1)
        messages = [refusal(case, inputs, outputs, arrange) for arrange in ways]
        assert not any("breaks its format" in str(message) for message in messages), (case.name, messages)
        assert None in messages or messages[0].startswith(f"can't import {operator} "), (case.name, messages)
        (passed if None in messages else refused)[operator] += 1
    rows = re.findall(
        r"^\| `(\w+)` \| (\d+) \| (\d+) \|", (ROOT / "docs/reference/exchange.md").read_text(), re.MULTILINE
    )
    documented = {operator: (int(passes), int(refusals)) for operator, passes, refusals in rows}
    assert documented == {operator: (passed[operator], refused[operator]) for operator in OPERATORS}
