"""Sensor logs and sound, and the windows that a network takes of them."""
