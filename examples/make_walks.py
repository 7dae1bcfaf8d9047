"""Write a table of made-up walks, for walks.toml: python examples/make_walks.py walks.csv"""

import sys

import numpy as np
import pandas as pd

ROWS, WINDOW = 1000, 32  # a window is two seconds long
STEPS_A_SECOND = {"stroll": 1.2, "walk": 1.9, "run": 2.8}

random = np.random.default_rng(0)
activity = random.choice(list(STEPS_A_SECOND), ROWS)
pace = np.array([STEPS_A_SECOND[name] for name in activity]) * random.normal(1, 0.08, ROWS)
height, age = random.normal(172, 10, ROWS), random.integers(18, 80, ROWS)

phase = 2 * np.pi * (pace[:, None] * np.linspace(0, 2, WINDOW) + random.random((ROWS, 1)))
accel = pace[:, None] * np.sin(phase) + random.normal(0, 0.3, phase.shape)
speed = pace * height / 240

table = pd.DataFrame(accel).add_prefix("accel_").assign(height=height, age=age, activity=activity, speed=speed)
table.round(3).to_csv(sys.argv[1], index=False)
