"""The step of a regression's head, which for an auto-encoder also works out the anomaly score."""

from dataclasses import replace

from timlet import layers as L
from timlet.deploy.c import ends
from timlet.deploy.c.floats.masks import real_steps
from timlet.deploy.c.steps import WORD, Definition, Step, Use, View
from timlet.layers.own_costs import NumPyCost
from timlet.network import Network


def scored_heads(network: Network) -> list[str]:
    """The auto-encoders' heads, but for those whose cost is written in NumPy."""
    nodes = [node for node in network.nodes if node.name in network.heads and not isinstance(node.layer, NumPyCost)]
    return [node.name for node in nodes if network.heads[node.name].target.reconstructs]


def scored_features(network: Network) -> dict[str, str]:
    """The feature layer that a head reconstructs, for each such head. The head's step has it as a second input."""
    sources = {name: str(network.heads[name].target.reconstructs) for name in scored_heads(network)}
    return {name: source for name, source in sources.items() if source not in network.inputs}


def score_of(prefix: str) -> str:
    """The variable that has a head's last score."""
    return f"{prefix}_score"


def regression(use: Use) -> Step | View:
    step, layer = ends.regression(use), use.layer
    if use.name not in scored_heads(use.network):
        return step
    if isinstance(step, View):
        step = Step(f"copy($x0, $y, {WORD * use.values});", ["copy"], 6 * use.values, in_place=True)
    delta = layer.delta if isinstance(layer, L.Huber) else 0 if isinstance(layer, L.MeanAbsoluteError) else -1
    fields = use.struct("Reconstruction", use.values, use.output[-1], float(delta))
    scaling = ends.scaling(use, *use.network.storage.target_scaling[use.name])
    target = "$x1" if len(use.inputs) > 1 else use.raw(str(use.network.heads[use.name].target.reconstructs))
    use.definitions.append(Definition(f"static float {score_of(use.prefix)};", ram=WORD))
    scoring = f"{score_of(use.prefix)} = score_errors({fields}, {scaling}, {real_steps(use)}, $x0, {target});"
    kernels, instructions = ["score_errors", *step.kernels], step.instructions + 35 * use.values
    return replace(step, code=f"{scoring}\n{step.code}", kernels=kernels, instructions=instructions)
