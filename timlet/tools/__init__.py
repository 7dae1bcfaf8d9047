"""The commands, other than training, that run a network."""
