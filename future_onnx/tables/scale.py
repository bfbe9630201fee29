"""How a model's outputs stand to its labels."""

from dataclasses import dataclass

import numpy as np

from converters.ensemble import Floats, Link

_LARGEST_LOG = 300  # whose exponential can still be squared


@dataclass(frozen=True)
class Scale:
    """Some files leave the link to their caller, and some hold a regression on rates as a classifier."""

    link: Link = Link.IDENTITY  # that the file leaves out
    offset: float = 0.0  # that it leaves out before the link
    is_rate: bool = False

    @property
    def notices(self) -> tuple[str, ...]:
        if self.is_rate:
            return ("The labels lie between the model's two classes, and are taken for rates.",)
        unit = "logarithms" if self.link is Link.EXP else "log-odds"
        told = f"The file seems to return {unit}, so its figures are converted to the labels' units."
        return () if self == PLAIN else (told,)

    def to_labels(self, outputs: Floats) -> Floats:
        """Map what the file returns, (rows, targets) or (rows, classes), to the units of the labels."""
        if self.link is Link.IDENTITY:
            return outputs[:, 1:] if self.is_rate else outputs
        return self.link.apply(np.minimum(outputs + self.offset, _LARGEST_LOG, dtype=np.float64))


PLAIN = Scale()
