"""The steps of float and binary layers. They give timlet's own bits, so each follows its kernel's order of sums."""
