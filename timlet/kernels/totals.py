"""Positions in the totals that a cost layer gives for a batch. Each counts a sample as 1, whatever its pixels.

The mean cost is totals[COST] / totals[WEIGHT], and the accuracy totals[HITS] / totals[COUNTED].
"""

COST, WEIGHT, HITS, COUNTED = range(TOTALS := 4)
