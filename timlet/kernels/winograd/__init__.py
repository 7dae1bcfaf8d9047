"""Convolutions with fewer multiplies (Winograd, 1980; Lavin and Gray, 2016).

A tile of the input and the kernel are each evaluated, as polynomials, at a few *points*. There the convolution is one
matrix product for each point, whose results give a tile of the output. A 3 x 3 kernel then takes a quarter of the
multiplies, and a 5 x 5 one a sixth. The rounding differs from the direct sum's by some parts in a million.
"""
