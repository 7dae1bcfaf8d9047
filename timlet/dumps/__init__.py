"""Questions about checkpoints, answered from the files alone."""

from timlet.dumps.comparison import Comparison, diff
from timlet.dumps.inspection import Inspection, inspect, inspect_array
from timlet.dumps.verification import Verdict, verify

__all__ = ["Comparison", "Inspection", "Verdict", "diff", "inspect", "inspect_array", "verify"]
