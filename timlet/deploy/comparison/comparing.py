"""Walk a dump and a device's files side by side."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from timlet import io
from timlet.deploy.comparison.conversion import compare_conversion
from timlet.deploy.comparison.device_files import DeviceFolder, Reading
from timlet.deploy.comparison.explaining import Explanation, differences, explain, is_noise, relative_error
from timlet.deploy.comparison.results import DeviceComparison, LayerMatch, Verdict
from timlet.deploy.comparison.steps import Step, path_to, steps_of
from timlet.deploy.freezing import freeze, is_simulated
from timlet.errors import TimletError
from timlet.network import Network
from timlet.network.editor import Array
from timlet.support.messages import command
from timlet.support.paths import PathLike

_PLAIN_NOISE = 1e-5  # float32 sums in another order; no mistake is looked for below this


def compare(dump: io.Source, device_dir: PathLike | Network) -> DeviceComparison:
    """Check a device's feature maps, one file a layer, against those of a dump's weights on the dump's samples.

    In the place of the folder, it takes a conversion of the dump's network, and runs that.
    """
    snapshot = io.read(dump, which="last")
    no_samples = TimletError(f"{snapshot.place}: this holds no samples; {command('dump')} makes a dump that does")
    if not snapshot.traced_samples:
        raise no_samples
    network = Network.from_snapshot(snapshot)
    if any(f"{name}/raw" not in snapshot.arrays for name in network.inputs):
        raise no_samples
    raw = {name: snapshot.arrays[f"{name}/raw"] for name in network.inputs}
    if is_simulated(network):  # the device runs the int8 network that it stands for
        network = freeze(network)
    if isinstance(device_dir, Network):
        return compare_conversion(network, raw, device_dir)
    steps, maps = steps_of(network), network.feature_maps(raw)
    with np.errstate(all="ignore"):  # a device's files may hold anything
        folder = DeviceFolder(Path(device_dir).expanduser(), steps, maps)
        samples = min(snapshot.traced_samples, *(len(reading.values) for reading in folder.readings.values()))
        walk = _Walk(steps, {f"{name}/raw": values[:samples] for name, values in raw.items()})
        for name, step in steps.items():
            walk.visit(step, step.real(maps[name][:samples]), folder.readings.get(name))
    return DeviceComparison.of(walk.matches, walk.explanation, samples, folder.ignored)


class _Walk:
    """Judges the layers in order. Each is also run on the device's own inputs, so that noise doesn't add up."""

    def __init__(self, steps: Mapping[str, Step], raw: Mapping[str, Array]) -> None:
        self._steps = steps
        self._values = dict(raw)  # the device's, as far as they are known
        self._seen, self._as_dumped = set(raw), set(raw)
        self.matches: list[LayerMatch] = []
        self.explanation: Explanation | None = None

    def visit(self, step: Step, dumped: Array, reading: Reading | None) -> None:
        is_as_dumped = self._as_dumped.issuperset(step.sources)
        values = dumped if is_as_dumped else step(*(self._values[source] for source in step.sources))
        if reading:
            found = reading.values[: len(dumped)]
            self._values[step.name] = min(dumped, values, key=lambda expected: relative_error(found, expected))
            verdict = self._judge(step, found, dumped, reading.device_step)
            largest = float(np.abs(differences(found, dumped)).max())
            self.matches.append(
                LayerMatch(step.name, reading.path.name, verdict, relative_error(found, dumped), largest)
            )
            self._seen.add(step.name)
            values, is_as_dumped = found, verdict == "same"
        self._values[step.name] = values
        if is_as_dumped:
            self._as_dumped.add(step.name)

    def _judge(self, step: Step, found: Array, dumped: Array, device_step: float) -> Verdict:
        expected, path = self._values[step.name], path_to(step, self._steps, self._seen)
        if not relative_error(found, dumped):
            return "same"
        is_first = all(match.verdict != "fault" for match in self.matches)
        if relative_error(found, expected) > (0 if step.format else _PLAIN_NOISE):
            is_slight = is_noise(found, expected, step, device_step, after_a_gap=len(path) > 1)
            if is_first:
                self.explanation = explain(path, self._values, found, device_step, is_slight)
            if not is_slight or (is_first and self.explanation):
                return "fault"
        return "noise" if is_first or relative_error(found, dumped) <= relative_error(found, expected) else "inherited"
