"""The forward and backward passes of float layers, and the update."""
