"""Data as one network takes it: what training learns from it, and how that is applied to later data."""

from timlet.inputs.choosing import Inputs, inputs_for

__all__ = ["Inputs", "inputs_for"]
