"""What a model owes to the forget rows, as worked out by `forest` or `booster`."""

from dataclasses import dataclass

from converters.ensemble import Ensemble, Floats


@dataclass(frozen=True)
class Estimate:
    complete: bool  # every training row was shown to be given
    n_trained: float  # rows that trained the model: counted if complete, and a rough guess otherwise
    refitted: Ensemble  # the same splits, with the leaves that the retained rows alone would have given
    influence: (
        Floats  # (forget rows, outputs) how far each row moved its own score, choice of splits included
    )
    mass: Floats  # (nodes, width) the curvature of the training loss in each leaf
    count: Floats  # (nodes,) of retained rows, given or not
    noise: Floats  # (nodes, width) proportional to the label noise that each leaf has absorbed
    stiffness: float  # how reluctant a leaf is to move, for each unit of mass
    urgency: float  # how many retained rows a forget row outweighs in the fit
    lean: Floats  # (held anchors, outputs) how much more a retrain would lean on each
    n_crosses: int = 0  # further rows to make up and hold still, where real ones are few
