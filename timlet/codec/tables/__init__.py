"""A table's cells and columns: what they hold, which of them are inputs, and the numbers that they become."""
