"""The commands that only read checkpoints."""

from argparse import Namespace
from pathlib import Path

from timlet import dumps
from timlet.cli import inspection_text as text
from timlet.cli.arguments import Commands, add_checkpoint, add_force
from timlet.cli.output import print_json, print_line, print_wide_table, print_wrapped
from timlet.dumps.run_table import holds_runs, tabulate_runs
from timlet.errors import TimletError
from timlet.io.snapshot import Snapshot
from timlet.io.sources import Which, is_recipe, open_snapshot, or_failed_step
from timlet.support.messages import counted, say

_DIFFERENCES_SHOWN = 10
_LATER_ARRAYS_NAMED = 4


def add_commands(commands: Commands) -> None:
    command = commands.add("inspect", inspect)
    add_checkpoint(command, help="a checkpoint, a run or a recipe")
    command.add_argument("array", metavar="ARRAY", nargs="?", help="such as conv1/weights, or 'conv1/weights[0,:,:,2]'")
    command.add_argument("--out", metavar="FILE", help="save ARRAY as an .npy file")
    add_force(command)
    extent = command.add_mutually_exclusive_group()
    extent.add_argument("--all", action="store_true", help="give figures for gradients, moments and every other array")
    extent.add_argument("--list", action="store_true", help="list the arrays from the index, without reading them")

    command = commands.add("verify", verify)
    command.add_argument("checkpoint", metavar="CKPT", help="a checkpoint or a run")

    command = commands.add("diff", diff)
    add_checkpoint(command, "a", "b")
    command.add_argument("--atol", metavar="X", type=float, help="let values differ by this much")
    command.add_argument("--rtol", metavar="X", type=float, help="and by this share of B's value")
    command.add_argument("--ulp", metavar="N", type=int, help="or by this many units in the last place")

    command = commands.add("runs", runs)
    command.add_argument("folder", metavar="FOLDER", nargs="?", default="runs", help="default: runs")

    command = commands.add("report", report)
    command.add_argument("checkpoint", metavar="RUN", help="a run, a checkpoint, or a folder of runs to compare")
    command.add_argument("--out", metavar="FILE", help="default: report.html in the folder, or beside the checkpoint")
    add_force(command)


def inspect(a: Namespace) -> int:
    if a.out is not None and a.array is None:
        raise TimletError("--out saves one array, so name it, as in: inspect CKPT conv1/weights --out weights.npy")
    if a.array is not None and (a.list or a.all):
        raise TimletError("--list and --all are for the whole checkpoint, so name no array with them")
    if a.array is None and is_recipe(a.checkpoint):
        return _inspect_recipe(a)
    if (source := str(or_failed_step(a.checkpoint))) != a.checkpoint:
        say(f"The run has no checkpoint, so this is its step that was not finite: {source}")
    stored = _opened(source, a.which, check=not a.list)
    if a.array is not None:
        return _inspect_array(a, stored)
    found = dumps.inspect(stored, values=not a.list)
    if a.json:
        print_json(found)
        return 0
    text.print_overview(found)
    if found.arrays and (a.list or a.all):
        print_line()
        (text.print_index if a.list else text.print_arrays)(found.arrays)
    elif found.arrays:
        text.print_figures(found)
    if found.arrays and not a.list:
        text.print_findings(found)
    return 0


def _inspect_recipe(a: Namespace) -> int:
    from timlet.network.loading import summarise_recipe  # slow to import, and a checkpoint needs no layer's code

    summary = summarise_recipe(a.checkpoint)
    if a.json:
        print_json(summary)
    else:
        print(summary)
    return 0


def _inspect_array(a: Namespace, stored: Snapshot) -> int:
    if a.out is not None:
        path = dumps.save_array(stored, a.array, a.out, force=a.force)
        return _wrote(path, a.json)
    summary, values = dumps.inspect_array(stored, a.array)
    histogram = dumps.histogram_of(stored, a.array)
    if a.json:
        print_json(vars(summary) | {"histogram": histogram, "values": values})
    else:
        text.print_array(summary, values, histogram)
    return 0


def verify(a: Namespace) -> int:
    verdicts = dumps.verify(a.checkpoint)
    sound = all(verdict.sound for verdict in verdicts)
    if a.json:
        print_json({"sound": sound, "checkpoints": verdicts})
    else:
        for verdict in verdicts:
            print_line(
                f"sound    {verdict.path}, level {verdict.level}" if verdict.sound else f"DAMAGED  {verdict.damage}"
            )
    return 0 if sound else 1


def diff(a: Namespace) -> int:
    result = dumps.diff(_opened(a.a, a.which), _opened(a.b, a.which), atol=a.atol, rtol=a.rtol, ulp=a.ulp)
    if a.json:
        print_json(result)
    elif result.equal:
        how = "bit for bit" if (a.atol, a.rtol, a.ulp) == (None, None, None) else "within the tolerance"
        print_line(f"Equal up to level {result.level}: the settings and {counted(result.compared, 'array')}, {how}.")
    else:
        _print_differences(result)
    if result.shown_samples and not a.json:
        print_line(f"Feature maps were compared for the first {counted(result.shown_samples, 'sample')} of the batch.")
    return 0 if result.equal else 1


def runs(a: Namespace) -> int:
    table = tabulate_runs(a.folder)
    if a.json:
        print_json({"runs": table.rows()})
        return 0
    # A terminal is narrow, so the longest names are shortened.
    columns = {name.replace("validation_", "val_"): values for name, values in table.columns().items()}
    print_wide_table(columns)
    return 0


def report(a: Namespace) -> int:
    source = a.checkpoint if holds_runs(a.checkpoint) else _opened(a.checkpoint, "last")
    return _wrote(dumps.report(source, a.out, force=a.force), a.json)


def _wrote(path: Path, as_json: bool) -> int:
    if as_json:
        print_json({"path": str(path)})
    else:
        print_line(f"Wrote {path}")
    return 0


def _opened(path: str, which: Which | None, check: bool = True) -> Snapshot:
    stored = open_snapshot(path, which, check=check)
    if stored.best_step is not None:
        say(f"Using the best weights, from step {stored.best_step:,}, kept in {stored.place}; --last has the trace")
    elif stored.run:
        say(f"Using {stored.place}")
    return stored


def _print_differences(result: dumps.Comparison) -> None:
    for line in result.settings[:_DIFFERENCES_SHOWN]:
        print_wrapped(line)
    if len(result.settings) > _DIFFERENCES_SHOWN:
        print_line(f"... and {len(result.settings) - _DIFFERENCES_SHOWN} more settings, which --json lists")
    if parting := result.parting:
        values = f"{parting.first} against {parting.second}"
        print_wrapped(f"The metrics part at epoch {parting.epoch}: {parting.metric} is {values}")
    if result.arrays:
        first, *later = result.arrays
        print_wrapped(f"{first.name}: {first.description}")
        if later:
            more = ", ..." if len(later) > _LATER_ARRAYS_NAMED else ""
            print_wrapped(f"Then {', '.join(array.name for array in later[:_LATER_ARRAYS_NAMED])}{more}")
    print_line(f"{len(result.arrays)} of {counted(result.compared, 'array')} differ, up to level {result.level}.")
