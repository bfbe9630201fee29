"""`future-onnx inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from future_onnx.cli import options
from future_onnx.cli.display import abridge, show_json, show_notices, show_table

if TYPE_CHECKING:
    from future_onnx.evidence.history import Entry


@click.command("inspect")
@click.argument("model", type=options.PATH)
@options.as_json
def command(model: Path, as_json: bool) -> None:
    """Describe MODEL, and the requests that it has been through.

    Exits 2 for a model that `forget` would refuse.
    """
    from future_onnx.jobs.inspect import inspect

    found = inspect(model)
    if as_json:
        show_json(found.to_dict())
        return
    named = [c.name + f" ({c.kind})" * (c.kind != "float") for c in found.inputs if c.name]
    inputs = f"{len(found.inputs):,}{' or more' * found.open_width}"
    facts = [
        ("Format", found.format),
        ("Task", found.task),
        ("Classes", abridge(found.classes)),
        ("Targets", f"{found.n_targets:,}" * (found.n_targets > 1)),
        ("Inputs", f"{inputs}: {abridge(named)}" if named else f"{inputs}, unnamed, so bound by order"),
        ("Trees", f"{found.n_trees:,}" + f" in {found.n_ensembles} ensembles" * (found.n_ensembles > 1)),
        ("Nodes", f"{found.n_nodes:,}"),
        ("Depth", str(found.depth)),
        ("Recipe", str(found.recipe or "")),
        ("Editable", f"{found.n_thresholds:,} thresholds, {found.n_leaves:,} leaves"),
        ("Not editable", f"{found.n_category_tests:,} category tests" * bool(found.n_category_tests)),
        *(("Fitted data", fitted) for fitted in found.fitted_data),
        ("Requests", f"{len(found.history.requests):,}"),
        *((f"  {entry.id or '(no id)'}", _describe(entry)) for entry in found.history.requests),
        ("Leaks", "yes: it points at the people it forgot" * found.leaks),
        ("Drift", f"{found.history.drift:.3f}" * bool(found.history.requests)),
        ("SHA-256", found.sha256),
    ]
    show_table([fact for fact in facts if fact[1]])
    show_notices(found.notices)


def _describe(entry: "Entry") -> str:
    technique = entry.technique or "no tree changed"
    how = f"{entry.method} {entry.method_version} ({technique})" if entry.method else "future-onnx 0.1"
    return f"{entry.rows:,} rows, by {how}, superseded {entry.previous_sha256[:12]}"
