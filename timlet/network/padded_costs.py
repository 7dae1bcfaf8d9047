"""Keep padding out of a cost that has a label for every step.

Whatever label a padded step came with is replaced by one that costs nothing. A sample's regression cost then becomes
a mean over its real steps, as a softmax's is already.
"""

from typing import Any

from numpy.typing import NDArray

from timlet import layers as L
from timlet.errors import TimletError
from timlet.kernels.ops import Ops
from timlet.kernels.passes import padding
from timlet.network.graph import Node
from timlet.network.masks import REAL_STEPS
from timlet.network.plan import Plan


def real_steps_of(plan: Plan, node: Node) -> NDArray[Any]:
    return plan.kept[str(node.mask)][REAL_STEPS]


def neutralise_labels(ops: Ops, plan: Plan, node: Node) -> None:
    """Record this before the cost layer's `score`."""
    cost, label = node.layer, plan.kept[node.name]["label"][: ops.samples]
    real_steps = real_steps_of(plan, node)[: ops.samples]
    if isinstance(cost, L.SoftmaxCost) and cost.ignore_label is not None:
        padding.fill_labels(ops, label, real_steps, cost.ignore_label)
        ops.prepare_here()  # the labels are weighed only now
    elif isinstance(cost, L.MeanSquaredError):  # a target of the mean is 0 once it is scaled, and so is x
        padding.zero_padding(ops, plan.maps[node.sources[0]][: ops.samples], real_steps)
        padding.fill_padding(ops, label, real_steps, plan.storage.target_scaling[node.name][0])
    else:
        raise TimletError(
            f"the cost {node.name} would count the padding that {node.mask} marks. Score the last step or a global "
            "pool. At every step, softmax_cost on class numbers and the built-in costs of regression leave it out"
        )


def average_over_real_steps(ops: Ops, plan: Plan, node: Node, values: NDArray[Any]) -> None:
    """For the samples' costs, or for their gradients."""
    if isinstance(node.layer, L.MeanSquaredError):
        padding.undilute(ops, values[: ops.samples], real_steps_of(plan, node)[: ops.samples])
