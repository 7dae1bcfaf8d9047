"""The command that times a network."""

from argparse import Namespace

from timlet.cli.arguments import Commands
from timlet.cli.output import print_json, print_line, print_table
from timlet.support.messages import counted
from timlet.tools import profiling


def add_commands(commands: Commands) -> None:
    command = commands.add("profile", profile, "time each layer and pass of a step", runs_network=True)
    command.add_argument("source", metavar="SOURCE", help="a recipe, a checkpoint or a run")
    command.add_argument("--batch-size", metavar="N", type=int, help="default: the source's own, or 64")
    command.add_argument("--inference", action="store_true", help="time predict, not a training step")
    command.add_argument("--seconds", metavar="S", type=float, default=1.0, help="how long to measure (default: 1)")


def profile(a: Namespace) -> int:
    found = profiling.profile(a.source, a.batch_size, inference=a.inference, seconds=a.seconds)
    if a.json:
        print_json(found)
        return 0
    rows = [
        (row.name, _ms(row.forward_ms), _rate(row.forward_gflops), _ms(row.backward_ms), _rate(row.backward_gflops))
        for row in found.layers
    ]
    print_table(["layer", "forward, ms", "GFLOP/s", "backward, ms", "GFLOP/s"], rows, text_columns=1)
    shares = {
        "forward": sum(row.forward_ms or 0 for row in found.layers),
        "backward": sum(row.backward_ms or 0 for row in found.layers),
        "update": found.update_ms,
        "waiting and Python": found.idle_ms,
    }
    print_line()
    print_line(
        f"{found.total_ms:.3f} ms for {counted(found.batch_size, 'sample')} on {counted(found.threads, 'thread')}"
    )
    print_line(", ".join(f"{name} {_ms(spent)}" for name, spent in shares.items() if spent))
    return 0


def _ms(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"


def _rate(value: float | None) -> str | None:
    return None if value is None else f"{value:.0f}"
