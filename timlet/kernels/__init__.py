"""Compiled array routines. They know no layer. `ops.Ops` is the table that layers call."""
