"""Gradient steps on the soft forest's thresholds, then a check of each move on the hard one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch.optim.adam import adam

from future_onnx.surrogate import SoftForest
from future_onnx.trees.ensemble import Ensemble, Floats
from future_onnx.trees.routing import route, sum_leaves
from future_onnx.trees.sweeps import descend, partings
from future_onnx.unlearn.gradient.objectives import Crossings, Objective
from future_onnx.unlearn.options import Options

_STEPS, _TRAVEL = 30, 6.0  # the latter is how many gate widths a threshold can go in all
_SCALE_ROWS = 4096  # enough rows to rank a feature by
_N_TURNS = 10  # groups in which the trees' moves are judged, each seeing what the earlier ones did


def move_thresholds(
    ensemble: Ensemble,
    objective: Objective,
    options: Options,
    random: np.random.Generator,
    land: Callable[[Ensemble], Ensemble] = lambda moved: moved,
    on_progress: Callable[[float], None] = lambda _: None,
    *,
    is_quick: bool = False,
) -> Ensemble:
    """Return the ensemble with thresholds trained on `objective`. `land` may adjust them before the check.

    Quick steps see the forget rows alone, and so only the nodes near them. The check still sees the anchors.
    """
    if not ensemble.has_threshold.any():
        return ensemble
    # The scale sees no forget row, so no new threshold is derived from one.
    typical = objective.rows[objective.n_forget :][:_SCALE_ROWS]
    with _serial_torch():
        forest = SoftForest(ensemble, typical, sigma=options.sigma, tau=options.tau)
        _train(forest, objective, options, random, on_progress, is_quick)
        return _keep_helpful_moves(forest, land(forest.harden()), objective, random)


def _train(
    forest: SoftForest,
    objective: Objective,
    options: Options,
    random: np.random.Generator,
    on_progress: Callable[[float], None],
    is_quick: bool,
) -> None:
    n_rows, n_forget, size = len(objective.rows), objective.n_forget, options.batch_size
    steps = options.steps or _STEPS
    rate = options.learning_rate or _TRAVEL / steps
    groups, totals = [np.arange(n_forget)], [n_forget]
    if not is_quick:
        groups.append(n_forget + random.permutation(n_rows - n_forget)[: size * steps // 4])
        totals.append(n_rows - n_forget)
    streams = [np.resize(random.permutation(g), (steps, min(size, len(g)))) for g in groups]
    sizes = np.array([stream.shape[1] for stream in streams])
    scale = torch.from_numpy(np.repeat(totals / sizes, sizes))
    batches = np.hstack(streams)
    seen = np.unique(batches)
    rows = objective.rows[seen]
    ranks = forest.scale.ranks(rows)
    original = forest.scores(rows, ranks).detach()

    # The functional form, because the optimiser class spends seconds importing torch's compiler.
    mean, square, clock = (
        torch.zeros_like(forest.thresholds),
        torch.zeros_like(forest.thresholds),
        torch.zeros(()),
    )
    for step, batch in enumerate(batches):
        at = np.searchsorted(seen, batch)
        loss = objective.losses(forest, forest.scores(rows[at], ranks[at]), original[at], batch) @ scale
        gradients = list(torch.autograd.grad(loss, forest.thresholds))
        with torch.no_grad():
            adam(
                [forest.thresholds], gradients, [mean], [square], [], [clock], fused=True, amsgrad=False,
                beta1=0.9, beta2=0.999, eps=1e-12, weight_decay=0, maximize=False,
                lr=rate / options.sigma,
            )  # fmt: skip
        on_progress((step + 1) / steps)


def _keep_helpful_moves(
    forest: SoftForest, after: Ensemble, objective: Objective, random: np.random.Generator
) -> Ensemble:
    """Undo each move that does not lower the objective on the hard model.

    Adam takes full steps on pure noise, and a step that is slight to a gate can carry a block of tied rows.
    Trees take turns in random order, each for its share of the way, so that no part of the file bears it all.
    """
    before = forest.ensemble
    old_leaves, new_leaves = route(before, objective.rows), route(after, objective.rows)
    scores = before.base + sum_leaves(before, old_leaves, before.value)
    original, threshold = torch.tensor(scores), before.threshold.copy()

    def losses(at: Floats, rows: NDArray[np.intp]) -> Floats:
        return goal.losses(forest, torch.from_numpy(at), original[rows], rows).numpy()

    turns = np.array_split(random.permutation(before.n_trees), min(_N_TURNS, before.n_trees))
    for done, trees in enumerate(turns, start=1):
        goal, old, new = objective.partway(done / len(turns)), old_leaves[trees], new_leaves[trees]
        tree, row, node = partings(before, old, new)
        source, destination = old[tree, row], new[tree, row]
        shifted = scores[row]
        columns = before.first_output[trees[tree], None] + np.arange(before.value.shape[1])
        shifted[np.arange(len(row))[:, None], columns] += before.value[destination] - before.value[source]
        change = losses(shifted, row) - losses(scores[row], row)
        helpful = goal.pick(Crossings(before.n_nodes, node, row, shifted, change), scores)
        threshold[helpful] = after.threshold[helpful]
        # A row that none of the moves would have turned aside is not turned by some of them.
        destination = descend(replace(before, threshold=threshold), node, objective.rows, row)
        np.add.at(scores, (row[:, None], columns), before.value[destination] - before.value[source])
    return replace(before, threshold=threshold)


@contextmanager
def _serial_torch() -> Iterator[None]:
    """Leave the cores to the kernels. Torch does little, and its sums would vary with its threads."""
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(n_threads)
