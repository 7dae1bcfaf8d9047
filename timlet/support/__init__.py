"""Plumbing that knows nothing of networks, and all that differs between operating systems."""
