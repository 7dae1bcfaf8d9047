"""Arrays that an ONNX file keeps in other files. A model must not be able to read just any file as its weights."""

import os
from pathlib import Path

import onnx

from timlet.errors import TimletError
from timlet.interop.containers import Allowance


def load_external_data(graph: onnx.GraphProto, model: Path, allowance: Allowance) -> None:
    """Bring the arrays into the graph. The onnx package's own loader refuses every link."""
    for tensor in [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = _find(entries["location"], model)
        start = int(entries.get("offset", 0))
        size = int(entries.get("length", file.stat().st_size - start))
        if min(start, size) < 0 or start + size > file.stat().st_size:
            raise TimletError(f"the external data {entries['location']!r} is cut short")
        allowance.count(file)
        allowance.spend(size)
        with file.open("rb") as stream:
            stream.seek(start)
            tensor.raw_data = stream.read(size)
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _find(location: str, model: Path) -> Path:
    """The file is beside the model, or, where the model is a link, beside its target."""
    if Path(location).anchor or Path(os.path.normpath(location)).parts[:1] == ("..",):
        raise TimletError(f"the external data {location!r} lies outside the model's folder")
    folder, target = model.parent.resolve(), model.resolve()
    for base, allowed in ((folder, [folder, *_store(folder, target)]), (target.parent, [target.parent])):
        if (base / location).is_file():
            file = (base / location).resolve()
            if not any(file.is_relative_to(root) for root in allowed):
                raise TimletError(
                    f"the external data {location!r} is a link to a file outside the model's folder; "
                    "if you trust it, put a copy of that file in the link's place"
                )
            return file
    raise TimletError(f"the weights are in {location!r}, which is not beside the model")


def _store(folder: Path, target: Path) -> list[Path]:
    """Where a cache keeps the files that `folder` links to: the branch of the tree that the model's own link enters."""
    branch = [parent for parent in target.parents if not folder.is_relative_to(parent)]
    return branch[-1:]
