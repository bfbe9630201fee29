"""What each level of data must achieve."""

from dataclasses import dataclass

import numpy as np

from benchmarks.figures import Figures


@dataclass(frozen=True)
class Level:
    retained: str | None  # the part of the case that is given
    has_holdout: bool  # half of the test rows, which then judge nothing
    left: float
    attack: float
    utility: float
    drift: float

    def shortfalls(self, found: Figures) -> dict[str, float]:
        """Return each figure over its bar, so that more than 1 is a miss. Chance is allowed for."""
        return {
            "left": abs(found.left) / max(self.left, 3 * found.left_error),
            "attack": found.attack / max(self.attack, 3 * found.attack_error),
            "utility": max(1 - found.utility, 0) / (1 - self.utility),
            "drift": max(found.drift - 1, 0) / (self.drift - 1),
        }

    def loss(self, found: Figures) -> float:
        """One number to fit by. It grows slowly past the bars, so that no one case decides."""
        return float(np.log1p(np.square([*self.shortfalls(found).values()])).sum())


LEVELS = {
    "all rows": Level("retain", False, left=0.15, attack=0.04, utility=0.997, drift=1.15),
    "a tenth and a holdout": Level("sample", True, left=0.25, attack=0.07, utility=0.995, drift=1.25),
    "a tenth": Level("sample", False, left=0.25, attack=0.07, utility=0.995, drift=1.25),
    "none": Level(None, False, left=0.5, attack=np.inf, utility=0.99, drift=1.5),
}
