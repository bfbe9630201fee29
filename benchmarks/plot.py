"""The quality grid in one picture: what each method leaves behind, and what it costs."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.case import Case
from benchmarks.figures import Figures

_STYLES = {
    "untouched": {"color": "#999999", "linestyle": ":"},
    "retrained": {"color": "#000000", "linestyle": "--"},
    "refresh": {"color": "#009e73", "marker": "s"},
    "refit": {"color": "#cc79a7", "marker": "D"},
    "future": {"color": "#e69f00", "marker": "^"},
    "calibrated": {"color": "#0072b2", "marker": "o", "linewidth": 2.5},
}


def draw(results: dict[tuple[Case, str], Figures], path: Path) -> None:
    """Draw a column for each model: memorisation left above, and test AUC less the retrain's below."""
    cases = [case for case, method in results if method == "retrained" and not case.backdoor]
    models = list(dict.fromkeys((case.dataset, case.recipe) for case in cases))
    if not models:
        raise SystemExit("The plot needs a case that is not a backdoor.")
    figure = Figure(figsize=(max(8.5, 1 + 1.9 * len(models)), 5.6), layout="constrained")
    panels = figure.subplots(2, len(models), sharex=True, sharey="row", squeeze=False)
    legend = {}
    for model, (above, below) in zip(models, panels.T, strict=True):
        own = [case for case in cases if (case.dataset, case.recipe) == model]
        percents = [100 * case.fraction for case in own]
        for method, style in _STYLES.items():
            if (own[0], method) in results:
                losses = [100 * (results[c, method].quality - results[c, "retrained"].quality) for c in own]
                below.plot(percents, losses, markersize=4, **style)
                left = [results[case, method].left for case in own]
                (legend[method],) = above.plot(percents, left, markersize=4, **style)
        above.set_title(", ".join(model), fontsize=10)
        below.set_xticks(percents)
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", alpha=0.25)
    panels[0, 0].set_ylabel("Memorisation left\n(1 untouched, 0 as retrained)")
    panels[1, 0].set_ylabel("Test AUC less the retrain's\n(points)")
    figure.supxlabel("Training rows forgotten (%)", fontsize=10)
    names = [name for name in _STYLES if name in legend]
    figure.legend(map(legend.get, names), names, loc="outside upper center", ncols=len(names), frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)
