"""What the gradient steps minimise. Both hold the anchors still, and differ in the forget rows' target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from converters.ensemble import Floats
from future_onnx.surrogate import SoftForest


@dataclass(frozen=True)
class Objective(ABC):
    """A sum of one loss for each row, which applies to soft and hard scores alike."""

    rows: Floats  # (rows, features): the forget rows, then the anchors
    n_forget: int

    @abstractmethod
    def losses(
        self, forest: SoftForest, scores: torch.Tensor, original: torch.Tensor, batch: NDArray[np.intp]
    ) -> torch.Tensor:
        """Return the (batch,) losses of `rows[batch]`, from (batch, outputs) scores now and at first."""

    def partway(self, share: float) -> Self:
        """Return the objective for this share of the trees."""
        return self


@dataclass(frozen=True)
class PaperObjective(Objective):
    """KL(original || p) + alpha * cross-entropy on anchors, less beta * entropy on forget rows: all means."""

    anchor_labels: Floats | None
    alpha: float
    beta: float

    def losses(
        self, forest: SoftForest, scores: torch.Tensor, original: torch.Tensor, batch: NDArray[np.intp]
    ) -> torch.Tensor:
        log_p, log_original = forest.log_probabilities(scores), forest.log_probabilities(original)
        holding = (log_original.exp() * (log_original - log_p)).sum(dim=1)
        if self.anchor_labels is not None:
            labels = self.anchor_labels[np.maximum(batch - self.n_forget, 0)].astype(np.int64)
            holding = holding - self.alpha * log_p[np.arange(len(batch)), labels]
        forgetting = self.beta * (log_p.exp() * log_p).sum(dim=1)
        n_anchors = len(self.rows) - self.n_forget
        return torch.where(
            torch.from_numpy(batch < self.n_forget), forgetting / self.n_forget, holding / n_anchors
        )


@dataclass(frozen=True)
class ShiftObjective(Objective):
    """Weighted squared distance from the original scores plus a shift for each row."""

    shift: Floats  # (rows, outputs)
    weight: Floats  # (rows, outputs)

    def losses(
        self, forest: SoftForest, scores: torch.Tensor, original: torch.Tensor, batch: NDArray[np.intp]
    ) -> torch.Tensor:
        miss = scores - original - torch.from_numpy(self.shift[batch])
        return (torch.from_numpy(self.weight[batch]) * miss**2).sum(dim=1)

    def partway(self, share: float) -> Self:
        return replace(self, shift=share * self.shift)
