"""`future-onnx verify`."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from future_onnx.cli import options
from future_onnx.cli.display import say, show_json, show_table

if TYPE_CHECKING:
    from future_onnx.evidence.standing import Standing

_ANSWERS = {
    "erased": "erased",
    "rows_erased": "erased in the rows that were given",
    "not_in_table": "not in the table",
    "rolled_back": "erased, but not from this file",
    "no_receipt": "in no receipt",
}


@click.command("verify")
@click.argument("model", type=options.PATH)
@click.argument("receipts", type=options.PATH)
@click.option("--ids", metavar="FILE", help="Also ask whether these people were erased. - is standard input.")
@click.option("--id-column", metavar="COLUMN", help="Where the ids are, if --ids is a table.")
@options.key_file
@options.as_json
def command(model: Path, receipts: Path, as_json: bool, **arguments: Any) -> None:
    """Check that MODEL includes every ticket that the folder RECEIPTS has closed.

    MODEL may also be a fleet's manifest. Exit status: 0 verified, 1 rolled back or changed, 2 could not run,
    3 the receipts cannot tell, 4 a receipt is altered or missing, 5 a person is not shown to be erased.
    """
    from future_onnx.jobs.verify import verify

    result = verify(model, receipts, **arguments)
    if as_json:
        show_json(result.to_dict())
    else:
        for standing in result.models:
            _show(standing)
        for file in result.altered:
            say(f"{file} is altered, or was not signed with this key.", fg="red")
        say(f"Result: {result.status.replace('_', ' ')}", bold=True)
    sys.exit(result.exit_code)


def _show(standing: "Standing") -> None:
    people = ", ".join(f"{n:,} {_ANSWERS[answer]}" for answer, n in Counter(standing.people).items())
    facts = [
        ("Model", standing.name),
        ("SHA-256", standing.sha256),
        ("Tickets", f"{sum(standing.tickets.values()):,} of {len(standing.tickets):,} included"),
        ("People", people),
    ]
    show_table([fact for fact in facts if fact[1]])
    for finding in standing.findings:
        say(finding.message, fg="red")
    say()
