"""How the calls of a pass are cut into tasks, placed in memory and timed."""
