"""`future-onnx predict`."""

from pathlib import Path
from typing import Any

import click

from future_onnx.cli import options
from future_onnx.cli.display import emit, say, show_json
from future_onnx.output import check_distinct, check_output, write_file


@click.command("predict")
@click.argument("model", type=options.PATH)
@click.argument("rows")
@options.binding
@click.option("-o", "--output", type=options.PATH, help="Write the CSV here.  [default: standard output]")
@options.force
@options.threads
@options.as_json
def command(model: Path, rows: str, output: Path | None, force: bool, as_json: bool, **keywords: Any) -> None:
    """Print the runtime's predictions for ROWS as CSV.

    Compare them with your serving system's, to check that columns are bound as you intend.
    """
    from future_onnx.jobs.predict import predict
    from future_onnx.jobs.succession import replacing

    if output:
        check_distinct(output, model, rows)
        check_output(output, force)
    predictions = predict(model, rows, **options.given(keywords))
    say(f"Columns: {predictions.binding}", err=True)
    if output:
        with replacing(output, None):
            write_file(output, predictions.to_csv().encode(), force)
    if as_json:
        show_json(predictions.to_dict())
    elif not output:
        emit(predictions.to_csv().encode())
