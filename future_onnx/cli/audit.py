"""`future-onnx audit`, and the gate options and verdict that `forget` shares with it."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from future_onnx.cli import options
from future_onnx.cli.display import say, show_json, show_notices, show_table

if TYPE_CHECKING:
    from future_onnx.evidence import Evidence

_COLOURS = {"passed": "green", "failed": "red", "inconclusive": "yellow", "not audited": None}


def _limit(name: str, meaning: str, default: str) -> options.Decorator:
    return click.option(
        name, type=click.FloatRange(0, 1), metavar="X", help=f"{meaning}  [default: {default}]"
    )


gate_options = options.together(
    click.option(
        "--gates", type=options.PATH, metavar="FILE", help="TOML file of limits. Flags override it."
    ),
    _limit("--max-utility-loss", "Fall in holdout AUC, accuracy or R2.", "0.03 for AUC, else 0.05"),
    _limit("--max-changed-decisions", "Share of other rows whose decision changes.", "0.2"),
    _limit("--max-membership", "Distance of the membership test's AUC from 0.5.", "0.1"),
    _limit("--max-drift", "Budget for movement of predictions, over all requests.", "0.2"),
    _limit("--max-forgotten-share", "Budget for training rows forgotten, over all requests.", "0.5"),
    _limit("--cutoff", "Probability above which the second of two classes is decided.", "0.5"),
    click.option("--strict", is_flag=True, help="Exit 3 unless the verdict is passed or failed."),
    click.option("--report", type=options.PATH, metavar="FILE", help="Write a report, as .json or .html."),
)


@click.command("audit")
@click.argument("original", type=options.PATH)
@click.argument("candidate", type=options.PATH)
@click.option("--forget", **options.ROWS, help="Rows that the candidate should have forgotten.")
@click.option("--holdout", **options.ROWS, required=True, help="Labelled rows that neither model trained on.")
@click.option("--retain", **options.ROWS, help="The other training rows, or a sample of them.")
@click.option("--data", **options.ROWS, help="The whole training table, in place of --retain.")
@click.option(
    "--forget-ids", metavar="FILE", help="Ids of the rows in --data to forget, in place of --forget."
)
@click.option("--allow-unmatched", is_flag=True, default=None, help="Go on though some ids match no row.")
@click.option(
    "--retrained", type=options.PATH, metavar="MODEL", help="A model trained without the forget rows."
)
@options.binding
@gate_options
@options.force
@options.seed
@options.threads
@options.as_json
def command(original: Path, candidate: Path, as_json: bool, **settings: Any) -> None:
    """Judge whether CANDIDATE has forgotten rows that ORIGINAL trained on.

    Both files run in their own runtimes, whatever made them.
    """
    from future_onnx.jobs.audit import audit

    result = audit(original, candidate, **options.given(settings))
    show_notices(result.notices)
    if as_json:
        show_json(result.report.document)
    else:
        show_evidence(result.evidence)
        if settings["report"]:
            say(f"Report: {settings['report']}")
    sys.exit(result.exit_code)


def show_evidence(evidence: Evidence) -> None:
    if figures := evidence.table():
        show_table([("", "before", "after"), *figures], header=True, numeric=True)
        say()
    say(f"Verdict: {evidence.verdict}", bold=True, fg=_COLOURS[evidence.verdict])
    say(evidence.summary)
    for warning in evidence.warnings:
        say(f"Warning: {warning}", fg="yellow")
