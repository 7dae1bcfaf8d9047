"""The commands that make a network for a device, and check the device against it."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import timlet
from timlet.cli.arguments import Commands, add_checkpoint, add_force, read_and_announce, read_chosen
from timlet.cli.data_options import add_data_options, data_from
from timlet.cli.output import print_json, print_line, print_table
from timlet.deploy import quantizing
from timlet.deploy.schemes import DEFAULT_SCHEME, SCHEMES
from timlet.deploy.scores import Scores
from timlet.support.messages import counted

_LOSSES_SHOWN = 5


def add_commands(commands: Commands) -> None:
    command = commands.add("quantize", quantize, runs_network=True)
    add_checkpoint(command)
    command.add_argument("--out", metavar="CKPT", required=True, help="the checkpoint to write")
    add_force(command)
    add_data_options(command, default="none, which is enough for a binary network or a fine-tuning run")
    command.add_argument(
        "--scheme", default=DEFAULT_SCHEME, help=f"whose int8 it is: {' or '.join(SCHEMES)} (default: %(default)s)"
    )
    command.add_argument("--per-channel", action="store_true", help="a format for each filter, in nnom's scheme too")
    command.add_argument(
        "--calibrate",
        metavar="N",
        type=int,
        default=quantizing.CALIBRATION_SAMPLES,
        help="how many training samples to calibrate on (default: %(default)s)",
    )
    tuning = command.add_argument_group("fine-tuning in int8 arithmetic")
    tuning.add_argument("--epochs", metavar="N", type=int, help="the same command again resumes")
    tuning.add_argument("--run", dest="run_dir", metavar="RUN", help="default: the name of --out, and -run")
    tuning.add_argument("--learning-rate", metavar="RATE", type=float, help=f"default: {quantizing.FINE_TUNING_RATE}")

    command = commands.add("compare", compare, runs_network=True)
    command.add_argument("dump", metavar="DUMP", help="what `timlet dump` wrote for the samples that the device ran")
    files = "a folder of <layer>.bin, <layer>.npy or TIDL's trace_dump files; or a .tflite file, to run it"
    command.add_argument("device_dir", metavar="DEVICE", help=files)


def quantize(a: Namespace) -> int:
    formats = {"scheme": a.scheme, "per_channel": a.per_channel}
    tuning = {"epochs": a.epochs, "run_dir": a.run_dir, "learning_rate": a.learning_rate}
    data = None if a.data is None else data_from(a)
    result = quantizing.quantize(
        read_chosen(a, level=2), data, a.out, samples=a.calibrate, force=a.force, **formats, **tuning
    )
    if a.json:
        fields = {key: value for key, value in vars(result).items() if key not in ("network", "scores")}
        print_json(fields | {"path": str(result.path)} | (vars(result.scores) if result.scores else {}))
        return 0
    print_line(f"{result.path}: {result.kind}, {result.bytes_after:,} bytes in the place of {result.bytes_before:,}")
    for line in _scores_lines(result.scores) if result.scores else ():
        print_line(line)
    if result.losses:
        repairs = {"equalised channels": result.equalised, "fitted weights and biases": result.corrected_biases}
        repairs["a format for each filter"] = result.per_channel and a.scheme != DEFAULT_SCHEME
        done = " and ".join(repair for repair, is_done in repairs.items() if is_done)
        print_line(
            f"Calibrated on {counted(result.calibration_samples, 'sample')}" + (f", with {done}" if done else "")
        )
        if result.wild_samples:
            print_line(
                f"Left out for wild readings, which int8 will saturate: {counted(result.wild_samples, 'sample')}"
            )
        print_line()
        rows = [
            (loss.layer, loss.scale, loss.zero_point, f"{loss.error:.2%}") for loss in result.losses[:_LOSSES_SHOWN]
        ]
        print_table(["layer that loses most", "scale", "zero point", "own error"], rows, text_columns=1)
    return 0


def compare(a: Namespace) -> int:
    result = timlet.compare(read_and_announce(a.dump, which="last"), a.device_dir)
    if a.json:
        print_json(result)
        return int(result.first_layer is not None)
    rows = [(match.layer, match.file, match.verdict, match.error, match.largest) for match in result.layers]
    is_model = Path(a.device_dir).expanduser().is_file()
    device = "The model" if is_model else "The device"
    print_table(
        ["layer", "tensor" if is_model else "file", "verdict", "relative error", "largest"], rows, text_columns=3
    )
    print_line()
    if result.ignored_files:
        print_line(f"Left out, since they fit no layer: {', '.join(result.ignored_files)}")
    if result.first_layer is None:
        how = "exactly" if all(match.verdict == "same" for match in result.layers) else "but for rounding noise"
        print_line(f"{device} agrees {how}, in {counted(len(rows), 'layer')} on {counted(result.samples, 'sample')}.")
        return 0
    print_line(f"{device} first departs at {result.first_layer}, by more than rounding noise.")
    if result.explanation:
        print_line(f"Cause: {result.cause}. In {result.faulty_layer}, {result.explanation}.")
    else:
        print_line("Cause: unknown. The data singles out none of the mistakes that timlet knows.")
    if any(name.startswith("int8_input.") for name in result.ignored_files):
        print_line("These files come from an int8 network, but the dump doesn't: dump the int8 checkpoint instead.")
    return 1


def _scores_lines(scores: Scores) -> Iterator[str]:
    yield f"On {scores.description} ({counted(scores.samples, 'sample')}):"
    if scores.accuracy_before is not None:
        yield f"  accuracy {scores.accuracy_before:.4f} before, and {scores.accuracy_after:.4f} after"
    if scores.cost_before is not None:
        yield f"  cost {scores.cost_before:.4g} before, and {scores.cost_after:.4g} after"
    classes = "" if scores.agreement is None else f", and {scores.agreement:.2%} of the samples keep their class"
    yield f"  the outputs change by {scores.output_error:.2%}{classes}"
    if worst := scores.worst_class:
        change = f"recall {worst.recall_before:.4f} before, and {worst.recall_after:.4f} after"
        if scores.accuracy_before is None:
            change = f"{worst.recall_after:.2%} keep it"
        yield f"  the worst class is {worst.name} ({counted(worst.samples, 'sample')}): {change}"
