"""Questions about checkpoints, answered from the files alone."""

from timlet.dumps.comparison import Comparison, diff
from timlet.dumps.inspection import Inspection, histogram_of, inspect, inspect_array, save_array
from timlet.dumps.layer_export import write_layer_files
from timlet.dumps.reporting import report
from timlet.dumps.verification import Verdict, verify

__all__ = [
    "Comparison",
    "Inspection",
    "Verdict",
    "diff",
    "histogram_of",
    "inspect",
    "inspect_array",
    "report",
    "save_array",
    "verify",
    "write_layer_files",
]
