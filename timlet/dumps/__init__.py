"""Questions about checkpoints, answered from the files alone."""

from timlet.dumps.comparison import Comparison, diff
from timlet.dumps.inspection import Inspection, Verdict, histogram_of, inspect, inspect_array, save_array, verify
from timlet.dumps.layer_export import write_layer_files
from timlet.dumps.reporting import report
from timlet.dumps.run_table import runs

__all__ = [
    "Comparison",
    "Inspection",
    "Verdict",
    "diff",
    "histogram_of",
    "inspect",
    "inspect_array",
    "report",
    "runs",
    "save_array",
    "verify",
    "write_layer_files",
]
