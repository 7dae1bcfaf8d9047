"""The network that a path means."""

import os
from pathlib import Path

from timlet import io
from timlet.errors import at
from timlet.io.snapshot import file_name
from timlet.io.sources import Which, is_recipe
from timlet.network.manifest import build, parse
from timlet.network.network import Network
from timlet.network.summary import Summary, summarise
from timlet.support.messages import say
from timlet.support.paths import PathLike


def load(source: io.Source, which: Which = None) -> Network:
    """Load a network.

    The network of a run or a checkpoint, or a copy of a live one. From a recipe or level 1, it is untrained.

    `which="best"` gives the weights with the best validation score, and "last" the newest.
    """
    if which or not isinstance(source, str | os.PathLike) or not is_recipe(path := Path(source).expanduser()):
        return Network.from_snapshot(io.read(source, 2, which))
    manifest = io.read_recipe(path)
    if path.name == file_name(1) and path.with_name(file_name(2)).exists():
        say(f"{source} is read as a recipe, so the network is untrained. For its weights, load the folder.")
    with at(source):
        return Network.from_manifest(manifest)


def load_trained(source: io.Source | Network, purpose: str) -> Network:
    """As `load`, but a bare level 1 is refused, since `purpose` needs weights."""
    return load_with_path(source, purpose)[0]


def load_with_path(source: io.Source | Network, purpose: str) -> tuple[Network, Path | None]:
    """As `load_trained`, and also the checkpoint that was read, which no output may replace."""
    if isinstance(source, Network):
        return source, None
    snapshot = io.read(source, level=2)
    snapshot.require_level(2, purpose)
    return load(snapshot), snapshot.path


def summarise_recipe(path: PathLike) -> Summary:
    """What `load(path).summary()` gives, with no array allocated."""
    manifest = io.read_recipe(path)
    with at(path):
        settings, layers = parse(manifest)
        nodes, codec = build(settings, layers)
    return summarise(settings.name, codec.inputs, nodes)
