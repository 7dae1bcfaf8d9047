"""Inference on 8-bit integers and on packed bits."""
