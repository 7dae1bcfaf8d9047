"""Which figures a run's history has, and which way the monitored one improves."""

from collections.abc import Sequence

from timlet.codec.codec import Codec
from timlet.codec.targets.metrics import Metric
from timlet.codec.targets.scores import Evaluation
from timlet.errors import TimletError, at, suggest
from timlet.trainer.progress import columns_with


class Scoreboard:
    """`columns` are the history's. `sign` is -1 where a higher `monitor` is better, and otherwise 1."""

    def __init__(self, codec: Codec, metrics: Sequence[Metric], monitor: str) -> None:
        self._codec, self.columns = codec, columns_with(codec.head_metrics)
        self.figures = dict(codec.head_metrics)  # besides the network's cost and accuracy: each one's head and name
        self._higher_is_better: dict[str, bool | None] = {"validation_cost": False}
        if codec.classifier:
            self._higher_is_better["validation_accuracy"] = True
        self._higher_is_better |= {f"validation_{key}": own == "accuracy" for key, (_, own) in self.figures.items()}
        with at("metrics"):
            for head, own in codec.metrics_by_head(metrics).items():
                for metric in own:
                    self._higher_is_better[self._add(head, metric.name)] = metric.higher_is_better
        for head in codec.threshold_rules:
            self._add(head, "threshold")
        with at("monitor"):
            self.sign = self._sign_of(monitor)

    def validation_row(self, scores: Evaluation) -> dict[str, float | None]:
        row = {key: scores.heads.get(head, scores).figure(name) for key, (head, name) in self.figures.items()}
        return {f"validation_{key}": x for key, x in (row | {"cost": scores.cost, "accuracy": scores.accuracy}).items()}

    def _add(self, head: str, figure: str) -> str:
        key = self._codec.column(head, figure)
        if (column := f"validation_{key}") in self.columns:
            raise TimletError(f"two figures would be called {column}; rename the head {head}")
        self.figures[key], self.columns = (head, figure), (*self.columns, column)
        return column

    def _sign_of(self, monitor: str) -> int:
        heads, known = list(self._codec.scored), self._higher_is_better
        if monitor == "validation_accuracy" and monitor not in known and len(heads) == 1:
            raise TimletError(f'{heads[0]} gives no accuracy, so monitor "validation_cost"')
        if monitor not in known:
            hint = suggest(monitor, list(known))
            raise TimletError(f"this network gives no {monitor!r}; {hint.rstrip('.')} (`metrics` adds more columns)")
        if known[monitor] is None:
            name = self.figures[monitor.removeprefix("validation_")][1]
            raise TimletError(f"say which way {name} improves: {name}.higher_is_better = True, or False")
        return -1 if known[monitor] else 1
