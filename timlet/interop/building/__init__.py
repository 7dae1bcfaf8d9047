"""Tensor operations, in any layout, as timlet layers. Every importer is written in these."""
