"""The objectives that boosters are trained on, each with its gradient and curvature."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from future_onnx.errors import BadUsage
from future_onnx.trees.ensemble import Floats, Link

# From (rows, outputs) labels, the means that the link gives and the loss's parameter, to each row's
# residual (the negative gradient) and curvature.
Derivatives = Callable[[Floats, Floats, float], tuple[Floats, Floats]]


@dataclass(frozen=True)
class Loss:
    name: str
    link: Link
    derivatives: Derivatives
    parameter: float = np.nan
    takes: tuple[float, float] | None = None  # open bounds of the parameter, if there is one
    searches_line: bool = False  # a leaf minimises the loss outright, where others take one Newton step
    most_damping: float = 1.0  # by which trainers multiply the curvature, to be safe

    def __str__(self) -> str:
        return f"{self.name}:{self.parameter:.3g}" if self.takes else self.name

    def __call__(self, labels: Floats, scores: Floats) -> tuple[Floats, Floats]:
        return self.derivatives(labels, self.link.apply(scores), self.parameter)

    def at(self, parameter: float) -> "Loss":
        return replace(self, parameter=parameter)


def _squared(labels: Floats, means: Floats, _: float) -> tuple[Floats, Floats]:
    return labels - means, np.ones(means.shape)


def _huber(labels: Floats, means: Floats, delta: float) -> tuple[Floats, Floats]:
    return np.clip(labels - means, -delta, delta), np.ones(means.shape)


def _quantile(labels: Floats, means: Floats, level: float) -> tuple[Floats, Floats]:
    """The curvature is the density of errors at 0, to which a row adds the more the nearer it lies."""
    error = np.abs(labels - means)
    typical = (
        np.median(error, axis=(1, 2), keepdims=True) if error.ndim == 3 else np.median(error)
    )  # by round
    residual = np.where(labels < means, level - 1, level)
    return residual, (level**2 + (1 - level) ** 2) / (error + typical + 1e-100)


def _cross_entropy(labels: Floats, means: Floats, _: float) -> tuple[Floats, Floats]:
    return labels - means, means * (1 - means)


def _first_order(labels: Floats, means: Floats, _: float) -> tuple[Floats, Floats]:
    return labels - means, np.full(means.shape, 1 / 4)


def _tweedie(labels: Floats, means: Floats, power: float) -> tuple[Floats, Floats]:
    scale = means ** (1 - power)
    return (labels - means) * scale, ((power - 1) * labels + (2 - power) * means) * scale


LOSSES = {
    loss.name: loss
    for loss in (  # The first with each link is the usual one.
        Loss("squared", Link.IDENTITY, _squared),
        Loss("absolute", Link.IDENTITY, _quantile, 0.5, searches_line=True),
        Loss("quantile", Link.IDENTITY, _quantile, takes=(0, 1), searches_line=True),
        Loss("huber", Link.IDENTITY, _huber, takes=(0, np.inf)),
        Loss("logistic", Link.LOGISTIC, _cross_entropy),
        Loss("softmax", Link.SOFTMAX, _cross_entropy, most_damping=2),
        Loss("tweedie", Link.EXP, _tweedie, 1.5, takes=(1, 2)),
        Loss("poisson", Link.EXP, _tweedie, 1, most_damping=np.exp(0.7)),
        Loss("gamma", Link.EXP, _tweedie, 2),
    )
}
# Spark's classifier steps by the mean gradient, as if every row were at even odds.
FIRST_ORDER_LOGISTIC = replace(LOSSES["logistic"], derivatives=_first_order)


def usual_loss(link: Link) -> Loss:
    return next(loss for loss in LOSSES.values() if loss.link is link)


def parse_loss(text: str) -> Loss:
    """Read a name such as "gamma" or "quantile:0.9". A parameter that is left out is NaN, or its default."""
    name, _, number = text.strip().lower().partition(":")
    if name not in LOSSES:
        raise BadUsage(f"--objective must be one of {', '.join(LOSSES)}.")
    loss = LOSSES[name]
    if not number:
        return loss
    if not loss.takes:
        raise BadUsage(f"The objective {name} takes no parameter.")
    try:
        parameter = float(number)
    except ValueError:
        parameter = np.nan
    if not loss.takes[0] < parameter < loss.takes[1]:
        raise BadUsage(f"The parameter of {name} must be between {loss.takes[0]} and {loss.takes[1]}.")
    return loss.at(parameter)
