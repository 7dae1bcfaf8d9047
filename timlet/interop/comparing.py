"""`compare`, for a device's files or for the model file that it is to run."""

from pathlib import Path

from timlet import deploy, io
from timlet.deploy.comparison.results import DeviceComparison
from timlet.interop.importing import import_model
from timlet.network import Network
from timlet.support.paths import PathLike


def compare(dump: io.Source, device_dir: PathLike | Network) -> DeviceComparison:
    """Find where a device departs from a dump, and why.

    `device_dir` is a folder with the device's feature maps, one file a layer. Or it is a conversion of the dump's
    network, as a .tflite file or a network, which is then run on the dump's samples.
    """
    if isinstance(device_dir, Network):
        return deploy.compare(dump, device_dir)
    path = Path(device_dir).expanduser()
    return deploy.compare(dump, import_model(device_dir) if path.is_file() else device_dir)
