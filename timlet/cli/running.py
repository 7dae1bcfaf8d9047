"""The commands that run a network."""

from argparse import Namespace

import numpy as np

from timlet.cli.output import print_json, print_line, print_table, read_and_announce
from timlet.messages import counted
from timlet.trainer import FitResult, jobs, scoring


def train(a: Namespace) -> int:
    result = jobs.train(a.recipe, a.data, a.out, epochs=a.epochs, save_every=a.save_every, progress=not a.quiet)
    return _report_training(result, a.json)


def resume(a: Namespace) -> int:
    result = jobs.resume(a.checkpoint, a.out, a.data, epochs=a.epochs, save_every=a.save_every, progress=not a.quiet)
    return _report_training(result, a.json)


def evaluate(a: Namespace) -> int:
    snapshot = read_and_announce(a.checkpoint, level=2)
    split, scores = scoring.evaluate(snapshot, a.data, a.split)
    if a.json:
        print_json({"checkpoint": snapshot.place, "split": split, **vars(scores)})
        return 0
    scored = f"{counted(scores.samples, 'sample')} of the {split} split"
    print_line(f"accuracy {scores.accuracy:.4f}, cost {scores.cost:.4f}, on {scored}")
    print_line()
    rows = [(score.name, score.count, _share(score.recall), _share(score.precision)) for score in scores.classes]
    print_table(["class", "count", "recall", "precision"], rows, text_columns=1)
    return 0


def predict(a: Namespace) -> int:
    snapshot = read_and_announce(a.checkpoint, level=2)
    predictions = scoring.predict(snapshot, *a.inputs)
    if a.json:
        print_json({"checkpoint": snapshot.place, "predictions": predictions})
        return 0
    for prediction in predictions:
        for index in np.ndindex(prediction.classes.shape):
            top = prediction.outputs[index].max()
            print_line(f"{prediction.input}{list(index)}  {prediction.classes[index]}  {top:.4f}")
    return 0


def _report_training(result: FitResult, as_json: bool) -> int:
    if as_json:
        print_json(vars(result) | {"history": [epoch._asdict() for epoch in result.history]})
    else:
        done = f"{counted(len(result.history), 'epoch')} and {counted(result.step, 'step')}"
        print_line(f"{result.run_dir}: {done}" + (f", test accuracy {result.test.accuracy:.4f}" if result.test else ""))
    return 0


def _share(value: float | None) -> str | None:
    return None if value is None else f"{value:.4f}"
