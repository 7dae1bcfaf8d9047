"""The loop of `fit`: its data, and what steers, shows and stops it."""
