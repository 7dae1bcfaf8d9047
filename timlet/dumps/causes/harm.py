"""How badly a run fares, which every rule asks before it names a cause."""

from timlet.dumps.evidence import Evidence

STEPS_TO_JUDGE = 40

# Costs, as shares of guessing's.
STRUGGLING = 0.5
UNFINISHED = 0.25
SPIKE = 3


def is_under_way(run: Evidence) -> bool:
    return run.stored.step >= STEPS_TO_JUDGE


def is_struggling(run: Evidence) -> bool:
    """Whether the training cost is still over half of guessing's, after enough steps to tell."""
    return is_under_way(run) and run.unlearned > STRUGGLING


def harm_text(run: Evidence) -> str:
    if run.has_diverged or not run.guessing:
        return "the run has diverged"
    return f"the training cost is {run.costs[-1]:.3g}, where guessing costs {run.guessing:.3g}"


def input_text(run: Evidence, name: str) -> str:
    return "the input" if name == "input" else f"the input {name}"
