"""A classifier and a regressor for scikit-learn's pipelines and searches."""

from collections.abc import Sequence
from math import ceil
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from timlet import layers as L
from timlet.codec.dataset import Dataset, Split
from timlet.codec.tables.survey import loses_digits
from timlet.errors import TimletError, needs_extra
from timlet.network import Network
from timlet.settings import Count, checked
from timlet.support.arrays import is_frame
from timlet.trainer import AdamW, CosineSchedule, Trainer

with needs_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["Classifier", "Regressor"]

_LEAST_STEPS, _LEAST_EPOCHS = 100, 20
_FLOATS = np.float64, np.float32


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """Dense layers with ReLU on standardised inputs, trained by AdamW along a cosine.

    Each item of `hidden` is a width, or a layer that is taken as it is. By default a batch is an eighth of the
    samples, from 16 to 256, and there are 20 epochs, or as many as make 100 steps.
    """

    def __init__(
        self,
        hidden: Sequence[int | L.Layer] = (128,),
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float = 0.03,
        weight_decay: float = 0.1,
        random_state: Any = 0,
    ) -> None:
        self.hidden, self.epochs, self.batch_size = hidden, epochs, batch_size
        self.learning_rate, self.weight_decay, self.random_state = learning_rate, weight_decay, random_state

    def _training_data(self, x: Any, y: Any, **checks: bool) -> tuple[Any, NDArray[Any]]:
        """A frame with text or gaps is read as timlet reads any table. So are numbers that need an offset."""
        self._reads_table = is_frame(x) and (x.select_dtypes("number").shape != x.shape or bool(x.isna().any().any()))
        self._has_offsets = False
        if not self._reads_table:
            x, y = validate_data(self, x, y, dtype=_FLOATS, **checks)
            self._has_offsets = bool(loses_digits(x[0], np.ptp(x, axis=0)).any())
            return self._as_samples(x), y
        y = validate_data(self, y=y, **checks)
        return validate_data(self, x, skip_check_array=True), y

    def _as_samples(self, x: NDArray[Any]) -> Any:
        if not self._has_offsets:
            return x.astype(np.float32, copy=False)
        names = getattr(self, "feature_names_in_", [f"x{number}" for number in range(x.shape[1])])
        return pd.DataFrame(x, columns=names)

    def _train(self, x: Any, y: NDArray[Any], head: list[L.Layer], classes: list[str] | None = None) -> Self:
        data = Dataset(Split(x, y))
        hidden = self.hidden if isinstance(self.hidden, list | tuple) else [self.hidden]
        layers = [each if isinstance(each, L.Layer) else [L.Dense(each), L.ReLU()] for each in hidden]  # type: ignore[arg-type]
        is_seed = isinstance(self.random_state, int | np.integer)
        seed = self.random_state if is_seed else check_random_state(self.random_state).randint(2**31 - 1)
        network = Network([*layers, head], data.input_shape, seed, classes=classes)

        batch_size, epochs = self._batch_size_and_epochs(len(y))
        optimizer = AdamW(self.learning_rate, weight_decay=self.weight_decay)
        trainer = Trainer(network, optimizer, batch_size, schedule=CosineSchedule(warmup=epochs / 20))
        self.history_ = trainer.fit(data, epochs=epochs, progress=False).history
        self.network_ = network
        return self

    def _batch_size_and_epochs(self, samples: int) -> tuple[int, int]:
        usual_size = min(max(ceil(samples / 8), 16), 256)
        batch_size = checked("batch_size", self.batch_size, Count | None) or usual_size
        usual_epochs = max(_LEAST_EPOCHS, ceil(_LEAST_STEPS / ceil(samples / batch_size)))
        return batch_size, checked("epochs", self.epochs, Count | None) or usual_epochs

    def _outputs(self, x: Any) -> NDArray[np.float64]:
        check_is_fitted(self, "network_")
        x = validate_data(self, x, reset=False, skip_check_array=self._reads_table, dtype=_FLOATS)
        return self.network_.predict(x if self._reads_table else self._as_samples(x)).astype(np.float64)


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A dense network that chooses one class. After `fit`, `network_` is that network, to save or export."""

    def fit(self, X: Any, y: Any) -> Self:
        x, y = self._training_data(X, y)
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise OneClassError(f"the labels have only one class, {self.classes_[0]}")
        names = [str(label) for label in self.classes_]
        labels = np.array(names)[numbers]  # by name, since the labels 1 and 2 are the outputs 0 and 1
        return self._train(x, labels, [L.Dense(len(names)), L.SoftmaxCost()], names)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        outputs = self._outputs(X)
        return outputs / outputs.sum(axis=1, keepdims=True)  # scikit-learn checks the sums to float64's precision

    def predict(self, X: Any) -> NDArray[Any]:
        chosen = self._outputs(X).argmax(axis=1)
        return self.classes_[chosen]


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A dense network that gives one number or several. After `fit`, `network_` is that network."""

    def fit(self, X: Any, y: Any) -> Self:
        x, y = self._training_data(X, y, multi_output=True, y_numeric=True)
        targets = y.reshape(len(y), -1).astype(np.float32)
        return self._train(x, targets, [L.Dense(targets.shape[1]), L.MeanSquaredError()])

    def predict(self, X: Any) -> NDArray[np.float64]:
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class OneClassError(TimletError, ValueError):
    """scikit-learn expects bad data to raise a ValueError."""
