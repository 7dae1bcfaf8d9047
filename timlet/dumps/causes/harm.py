"""How badly a run fares, which every rule asks before it names a cause."""

from timlet.dumps.evidence import Evidence

STEPS_TO_JUDGE = 40

# Costs, as shares of guessing's.
STRUGGLING = 0.5
UNFINISHED = 0.25
NEAR_CHANCE = 0.9
SPIKE = 3

UNMOVED = 0.15  # of the weights' starting size


def is_under_way(run: Evidence) -> bool:
    return run.stored.step >= STEPS_TO_JUDGE


def is_struggling(run: Evidence) -> bool:
    """Whether the training cost is still over half of guessing's, after enough steps to tell."""
    return is_under_way(run) and run.unlearned > STRUGGLING


def is_stuck(run: Evidence) -> bool:
    """Whether the network has never done much better than guessing, though its weights have come some way."""
    validation = run.column("validation_cost")
    costs = validation if len(validation) else run.costs
    if not is_under_way(run) or not run.guessing or not len(costs):
        return False
    return bool(costs.min() > NEAR_CHANCE * run.guessing and (not run.course or run.course.movement.max() > UNMOVED))


def harm_text(run: Evidence) -> str:
    if run.has_diverged:
        return "the run has diverged"
    if not run.guessing or (run.has_symptoms and run.unlearned < UNFINISHED):
        return "many units are dead or saturated"
    validation = run.column("validation_cost")
    if run.unlearned < UNFINISHED and len(validation):
        return f"the validation cost is {validation[-1]:.3g}, where guessing costs {run.guessing:.3g}"
    return f"the training cost is {run.costs[-1]:.3g}, where guessing costs {run.guessing:.3g}"


def input_text(run: Evidence, name: str) -> str:
    return "the input" if name == "input" else f"the input {name}"
