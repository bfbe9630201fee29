"""A booster's edit with stages left out."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

import converters
from benchmarks.case import Case
from benchmarks.figures import DEFINITIONS, judge
from benchmarks.markdown import duration, print_row, start_table
from benchmarks.quality import warm_up
from benchmarks.workspace import Workspace
from converters.ensemble import Ensemble
from future_onnx.unlearn.counts import NodeCounts, count_rows
from future_onnx.unlearn.edits import traces
from future_onnx.unlearn.edits.leaves import fit_leaves
from future_onnx.unlearn.influence.booster.reading import read_booster
from future_onnx.unlearn.influence.estimate import BoosterEstimate
from future_onnx.unlearn.influence.target import Target
from future_onnx.unlearn.methods import unlearn
from future_onnx.unlearn.options import Examples, Options

MODELS = (("lightgbm", False), ("xgboost", False), ("xgboost", True))


class Stages:
    """The method's stages on one request, to be put together in other ways."""

    def __init__(self, case: Case) -> None:
        self.model = converters.load(case.model_file())
        self.random = np.random.default_rng(Options().seed)
        (self.ensemble,) = self.model.ensembles
        self.forget, self.retain = (
            Examples(self.model.features(list(x.T.astype(float))), y.astype(float), len(y))
            for x, y in map(case.rows, ("forget", "retain"))
        )

    @cached_property
    def counts(self) -> NodeCounts:
        return count_rows(self.ensemble, self.forget, self.retain, Options(), self.random)

    @cached_property
    def estimate(self) -> BoosterEstimate:
        return read_booster(self.counts, None, side_by_side=False)

    def whole(self, options: Options) -> Ensemble:
        return unlearn(self.ensemble, self.forget, self.retain, options).ensemble

    def without_traces(self, start: Ensemble) -> Ensemble:
        return traces.remove(self.counts, start, self.estimate.complete)

    def fitted(self, start: Ensemble) -> Ensemble:
        return fit_leaves(
            self.counts, self.estimate, start, Target.of(self.counts, self.estimate, start), self.random
        )


VARIANTS: dict[str, Callable[[Stages], Ensemble]] = {
    "refit only": lambda s: s.estimate.refitted,
    "traces only": lambda s: s.without_traces(s.ensemble),
    "leaves only": lambda s: s.fitted(s.estimate.refitted),
    "default without the refit": lambda s: s.fitted(s.without_traces(s.ensemble)),
    "--edit thresholds": lambda s: s.whole(Options(edit="thresholds")),
    "default": lambda s: s.whole(Options()),
}


def run(workspace: Workspace) -> None:
    cases = workspace.chosen(Case(workspace, "adult", recipe, 0.05, backdoor) for recipe, backdoor in MODELS)
    if not workspace.prepare:
        print(
            DEFINITIONS, "All retained rows are given. Time includes reading and patching the file.", sep="\n"
        )
        for method in "calibrated", "future":
            warm_up(method)
    for case in cases:
        case.prepare()
        if workspace.prepare:
            continue
        start_table(str(case), "", "Stages", "Test AUC", "Left", "Attack", "Drift", "Trigger", "Time")
        baselines = {"untouched": case.untouched, "retrained": case.retrains[0]}
        for name in *baselines, *VARIANTS:
            outcome = baselines.get(name) or case.ours(
                f"ablation {name}", partial(_edit, case, VARIANTS.get(name))
            )
            found, seconds = judge(case, outcome.scores), outcome.seconds and duration(outcome.seconds)
            print_row(name, found.quality, found.left, found.attack, found.drift, found.trigger, seconds)


def _edit(case: Case, variant: Callable[[Stages], Ensemble]) -> bytes:
    edited = variant(stages := Stages(case))
    return stages.model.patch([edited])
