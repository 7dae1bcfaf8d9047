"""The commands that look inside a running network: dump, replay, frames and profile."""

import json
import re
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from timlet.cli.arguments import Commands, add_checkpoint, add_force, announce, read_chosen
from timlet.cli.data_options import add_data_options, data_from
from timlet.cli.output import print_json, print_line, print_table, print_wrapped
from timlet.codec.dataset import SPLITS
from timlet.datasets.sources import paths_of
from timlet.deploy import frames as frame_loop
from timlet.dumps.layer_export import FORMS, check_destination, write_layer_files
from timlet.errors import TimletError
from timlet.io.sources import open_snapshot
from timlet.support.messages import counted
from timlet.tools import profiling, replaying, tracing


def add_commands(commands: Commands) -> None:
    command = commands.add("dump", dump, runs_network=True)
    add_checkpoint(command)
    add_data_options(command)
    command.add_argument("--out", metavar="DIR", required=True, help="the checkpoint to write")
    add_force(command)
    command.add_argument("--split", choices=(*SPLITS, "all"), help="default: test, or else validation, or else train")
    command.add_argument("--pick", metavar="NUMBERS", help="the samples, from 0, as in 3,7,10-19 (default: 0-15)")
    command.add_argument("--mode", choices=["inference", "training"], default="inference", help="default: inference")
    command.add_argument("--files", choices=FORMS, help="also write one file a layer, in this form")
    command.add_argument("--files-out", metavar="DIR", help="where those go (default: DIR-layers)")
    command.add_argument("--float-format", metavar="FORMAT", help="for text, as in C: %%.6f")
    command.add_argument("--int-format", metavar="FORMAT", help="for text, as in C: %%4d")

    command = commands.add("replay", replay, runs_network=True)
    command.add_argument("dump", metavar="DUMP", help="a level-3 checkpoint, or a run for its failed step")

    command = commands.add("frames", frames, runs_network=True)
    add_checkpoint(command)
    command.add_argument("--input", metavar="FILE", required=True, help="planar frames, one byte a value")
    command.add_argument("--output", metavar="FILE", help="write the outputs here, back to back")
    add_force(command)
    command.add_argument("--reference", metavar="FILE", help="compare the outputs with this file, byte for byte")
    command.add_argument("--count", metavar="N", type=int, help="run this many, starting again at the file's end")
    command.add_argument("--signed", action="store_true", help="the bytes run from -128 to 127")
    command.add_argument("--bgr", action="store_true", help="the planes are blue, green, red, for a network of RGB")
    command.add_argument("--quiet", action="store_true", help="print only the summary")

    command = commands.add("profile", profile, runs_network=True)
    command.add_argument("source", metavar="SOURCE", help="a recipe, a checkpoint or a run")
    command.add_argument("--batch-size", metavar="N", type=int, help="default: the source's own, or 64")
    command.add_argument("--inference", action="store_true", help="time predict, not a training step")
    command.add_argument("--seconds", metavar="S", type=float, default=1.0, help="how long to measure (default: 1)")


def dump(a: Namespace) -> int:
    form = a.files or ("npy" if a.files_out else None)
    out = Path(a.out).expanduser()
    folder = Path(a.files_out or f"{out}-layers").expanduser()
    source, data = open_snapshot(a.checkpoint, a.which), data_from(a)
    announce(source, a.checkpoint)
    if form:
        check_destination(folder, form, [source.path, *paths_of(data)], a.force)
        if folder.resolve().is_relative_to(out.resolve()) or out.resolve().is_relative_to(folder.resolve()):
            raise TimletError(f"{folder}: the layer files and the dump each need a folder of their own")
    formats = {"float_format": a.float_format, "int_format": a.int_format}
    pick = None if a.pick is None else _numbers(a.pick)
    path = tracing.dump(source, data, out, split=a.split, pick=pick, mode=a.mode, force=a.force, **formats)
    stored = open_snapshot(path, check=False)
    files = str(write_layer_files(stored, folder, form, force=a.force, **formats)) if form else None
    if a.json:
        print_json({"path": str(path), "files": files, **stored.manifest["trace"]})
    else:
        print_line(f"{path}: {counted(stored.traced_samples, 'real sample')}, traced in {a.mode} mode")
        if files:
            print_line(f"{files}: one file a layer, listed in index.csv")
    return 0


def replay(a: Namespace) -> int:
    result = replaying.replay(a.dump)
    if a.json:
        print_json(result)
    else:
        what = "the trace" if result.step is None else f"step {result.step:,}"
        cost = "" if result.cost is None else f", with the cost {result.cost:.6g}"
        verdict = "is finite" if result.finite else "is not finite"
        print_wrapped(f"{result.path}: {what}, on {counted(result.samples, 'sample')}, {verdict}{cost}.")
        if result.fault:
            print_wrapped(f"{result.fault.message}.", indent="- ")
        if difference := result.difference:
            print_wrapped(f"The dump differs from the replay, first in {difference.name}: {difference.description}")
        else:
            print_line("Reproduced: every value is as the dump recorded it.")
        if result.shown_samples < result.samples:
            print_line(f"The dump has the feature maps of only the first {counted(result.shown_samples, 'sample')}.")
    return 0 if result.reproduced else 1


def frames(a: Namespace) -> int:
    show = None if a.quiet else _print_frame_as_json if a.json else _print_frame
    options = {"count": a.count, "signed": a.signed, "bgr": a.bgr, "on_frame": show, "force": a.force}
    result = frame_loop.frames(read_chosen(a, level=2), a.input, a.output, a.reference, **options)
    if a.json:
        summary = json.dumps(asdict(result))
        print(f"], {summary[1:]}" if show else summary)
    else:
        print_line(f"{counted(result.count, 'frame')}, with outputs in {result.output_dtype}")
        for name, times in (("compute", result.compute_ms), ("host", result.host_ms)):
            print_line(f"{name} ms: median {times.median:g}, 99th percentile {times.p99:g}")
        if result.mismatch:
            print_wrapped(result.mismatch.message)
            print_line(f"{result.differing:,} of {counted(result.count, 'frame')} differ.")
        elif a.reference is not None:
            print_line("The outputs equal the reference, byte for byte.")
    return 1 if result.mismatch else 0


def _print_frame(frame: frame_loop.Frame) -> None:
    if not frame.index:
        print("frame  compute ms   host ms  overhead  argmax")
    times = f"{frame.compute_ms:10.3f}  {frame.host_ms:8.3f}  {frame.overhead:7.1f}%"
    print(f"{frame.index:5}  {times}  {frame.output.argmax():6}")


def _print_frame_as_json(frame: frame_loop.Frame) -> None:
    """The object is written as the frames come, so that memory doesn't grow with their number."""
    figures = {key: value for key, value in vars(frame).items() if key != "output"}
    print(", " if frame.index else '{"frames": [', json.dumps(figures | {"argmax": int(frame.output.argmax())}), end="")


def _numbers(text: str) -> Iterator[int]:
    for part in re.split(r"[,;\s]+", re.sub(r"\s*-\s*", "-", text.strip(",; "))):
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part)
        if not match or not (numbers := range(int(match[1]), int(match[2] or part) + 1)):
            raise TimletError(f"--pick: {part!r} is not a sample's number, or a rising range such as 10-19")
        yield from numbers


def profile(a: Namespace) -> int:
    found = profiling.profile(a.source, a.batch_size, inference=a.inference, seconds=a.seconds)
    if a.json:
        print_json(found)
        return 0
    rows = [
        (
            row.name,
            *(_ms(row.forward_ms), _rate(row.forward_gflops), _limit(row.forward_limit)),
            *(_ms(row.backward_ms), _rate(row.backward_gflops), _limit(row.backward_limit)),
        )
        for row in found.layers
    ]
    print_table(["layer", "forward, ms", "GFLOP/s", "limit", "backward, ms", "GFLOP/s", "limit"], rows, text_columns=1)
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
    print_line(f"limit: the share reached of the multipliers' {found.peak_gflops:.0f} GFLOP/s, or of a copy's speed")
    if found.update_limit:
        print_line(f"the update is at {_limit(found.update_limit)}")
    return 0


def _limit(limit: profiling.Limit | None) -> str | None:
    return None if limit is None else f"{limit.share:.0%} {limit.kind[:3]}"


def _ms(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"


def _rate(value: float | None) -> str | None:
    return None if value is None else f"{value:.0f}"
