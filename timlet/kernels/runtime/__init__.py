"""How kernels are written, compiled, cached and run on several cores."""
