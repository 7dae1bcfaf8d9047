"""The command that says whether a network fits on a device."""

import re
from argparse import ArgumentTypeError, Namespace

from timlet.cli.arguments import Commands, add_checkpoint, read_chosen
from timlet.cli.output import print_json, print_line
from timlet.deploy.c.fitting import size as size_of
from timlet.io.sources import is_recipe
from timlet.support.messages import counted

_UNITS = {"": 1, "k": 1000, "m": 1000**2, "ki": 1024, "mi": 1024**2}


def add_commands(commands: Commands) -> None:
    command = commands.add("size", size, runs_network=True)
    add_checkpoint(command, help="a recipe, a checkpoint or a run")
    for memory in ("RAM", "flash"):
        text = f"exit with 1 if it needs more {memory} than this, such as 20000, 64k or 64KiB"
        command.add_argument(f"--{memory.lower()}", metavar="BYTES", type=_bytes, help=text)
    form = command.add_mutually_exclusive_group()
    for option, value, text in (
        ("--quantized", True, "as it will be after `quantize`; the default for a recipe"),
        ("--float", False, "as it is; the default for a checkpoint"),
    ):
        form.add_argument(option, dest="quantized", action="store_const", const=value, help=text)


def size(a: Namespace) -> int:
    found = size_of(a.checkpoint if is_recipe(a.checkpoint) else read_chosen(a, level=2), quantized=a.quantized)
    limits = {"RAM": (found.ram + found.least_caller_bytes, a.ram), "flash": (found.flash, a.flash)}
    excess = {memory: needed - limit for memory, (needed, limit) in limits.items() if limit is not None}
    fits = all(amount <= 0 for amount in excess.values())
    if a.json:
        print_json(vars(found) | {"fits": fits if excess else None})
        return int(not fits)
    print_line(f"As {found.kind} C on a Cortex-M4:")
    print_line(f"RAM:           {found.ram:,} bytes, with {found.stack:,} of stack; the peak is at {found.peak}")
    print_line(f"flash:         {found.flash:,} bytes")
    print_line(f"multiply-adds: {found.multiply_adds:,}")
    print_line(f"instructions:  about {round(found.instructions, 2 - len(str(found.instructions))):,} (an estimate)")
    print_line(f"Your own arrays for model_predict take {found.caller_bytes:,} bytes more.")
    if found.stream_bytes:
        print_line(f"With model_push, a model_stream of {found.stream_bytes:,} bytes takes the sample's place.")
    if found.least_caller_bytes and a.ram is not None:
        print_line(f"It can't run with under {found.least_caller_bytes:,} bytes of yours, so those count too.")
    for memory, amount in excess.items():
        verdict = (
            f"doesn't fit, by {counted(amount, 'byte')}"
            if amount > 0
            else f"fits, with {counted(-amount, 'byte')} to spare"
        )
        print_line(f"In {limits[memory][1]:,} bytes of {memory} it {verdict}.")
    return int(not fits)


def _bytes(text: str) -> int:
    """A k is 1,000, so that a doubt never makes room."""
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([km]i?)?b?", re.sub(r"[,_](?=\d{3}\b)", "", text.strip().lower()))
    if not match or ("." in match[1] and not match[2]):
        raise ArgumentTypeError(f"expected a number of bytes such as 20000, 64k, 64KiB or 1.5M, not {text!r}")
    return int(float(match[1]) * _UNITS[match[2] or ""])
