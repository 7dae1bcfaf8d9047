"""Keywords that people bring from Keras, PyTorch and scikit-learn, and the message that gives timlet's."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import ParamSpec, TypeVar

from timlet.errors import KeywordError, suggest

P = ParamSpec("P")
T = TypeVar("T")

# Each foreign keyword, and what timlet calls it. The first that the function takes is the one meant.
_OURS = {
    **dict.fromkeys(["lr", "learning_rate_init", "initial_learning_rate"], ("learning_rate",)),
    **dict.fromkeys(["validation_data", "val_data", "eval_set"], ("validation",)),
    **dict.fromkeys(["max_epochs", "num_epochs", "n_epochs"], ("epochs",)),
    **dict.fromkeys(["out_channels", "out_features", "hidden_size"], ("filters", "units")),
    **dict.fromkeys(["kernel_size", "pool_size"], ("kernel", "size")),
    **dict.fromkeys(["embedding_dim", "output_dim"], ("size",)),
    **dict.fromkeys(["num_embeddings", "input_dim"], ("vocabulary",)),
    **dict.fromkeys(["num_heads", "nhead"], ("heads",)),
    **dict.fromkeys(["lr_scheduler", "scheduler"], ("schedule",)),
    **dict.fromkeys(["global_clipnorm", "max_norm"], ("clip_norm",)),
    "x": ("data",),
    "p": ("rate",),
    "eps": ("epsilon",),
    "rho": ("alpha",),
    "strides": ("stride",),
    "dilation_rate": ("dilation",),
    "depth_multiplier": ("multiplier",),
    "use_bias": ("bias",),
    "kernel_initializer": ("init",),
    "negative_slope": ("slope",),
    "max_value": ("ceiling",),
    "random_state": ("seed",),
    "verbose": ("progress",),
}
# Those that are more than another spelling.
_ADVICE = {
    "activation": "an activation is a layer of its own here: follow this one with ReLU, Tanh, Sigmoid or another",
    "betas": "timlet calls them 'beta1' and 'beta2'",
    "validation_split": "hold a share out with timlet.datasets.load(source, hold_out=0.2), or give validation=(x, y)",
    **dict.fromkeys(["loss", "criterion"], "the loss is the network's last layer, such as SoftmaxCost"),
    **dict.fromkeys(
        ["in_channels", "in_features", "num_features"], "leave it out, since a layer takes that from its input"
    ),
}
# Those that timlet has too, and where.
_ELSEWHERE = {
    **dict.fromkeys(["lr", "learning_rate"], "give it to the optimizer, as in Adam(learning_rate=0.001)"),
    **dict.fromkeys(["batch_size", "metrics"], "give it to the Trainer"),
    "input_shape": "give it to the Network",
    "validation_data": "give it to fit, as validation=(x, y)",
    "class_weight": "give it to the cost layer, as in SoftmaxCost(class_weights=[1, 5])",
}


def suggest_keyword(word: object, choices: Iterable[str]) -> str:
    """The end of a message about an unknown keyword or key."""
    choices, foreign = list(choices), str(word).lower()
    if ours := next((keyword for keyword in _OURS.get(foreign, ()) if keyword in choices), None):
        return f"timlet calls it {ours!r}"
    return _ADVICE.get(foreign) or suggest(word, choices)


def explains_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Give a method a better message than Python's for a keyword that it doesn't take."""

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return function(*arguments, **keywords)
        except TypeError as error:
            if error.__traceback__ and not error.__traceback__.tb_next:  # the call failed, and nothing inside it
                _refuse_unknown(function, arguments[0], keywords)
            raise

    return call


def _refuse_unknown(method: Callable[..., object], owner: object, keywords: Collection[str]) -> None:
    name = type(owner).__name__ if method.__name__ == "__init__" else method.__name__
    _, *known = inspect.signature(method).parameters
    for word in keywords:
        if word not in known:
            is_renamed = any(ours in known for ours in _OURS.get(word, ()))
            hint = _ELSEWHERE[word] if word in _ELSEWHERE and not is_renamed else suggest_keyword(word, known)
            raise KeywordError(f"{name} takes no {word}=; {hint}") from None
