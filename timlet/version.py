__version__ = "0.2.0"

# Goes up whenever the same recipe and data would give other bits. A checkpoint records it, and a resume compares it.
NUMERICS = 3
