"""The run's folder: writing it, pruning it, and going on from it."""
