"""`future-onnx convert`."""

from pathlib import Path
from typing import Literal

import click

from future_onnx.cli import options
from future_onnx.cli.display import say, show_json
from future_onnx.output import check_distinct, check_output

_FORMATS: dict[str, Literal["onnx", "treelite"]] = {".onnx": "onnx", ".tl": "treelite"}


@click.command("convert")
@click.argument("model", type=options.PATH)
@click.option("-o", "--output", type=options.PATH, required=True, help="A new .onnx or .tl file.")
@click.option("--to", type=click.Choice(["onnx", "treelite"]), help="The format, if the name does not say.")
@options.force
@options.threads
@options.as_json
def command(
    model: Path, output: Path, to: Literal["onnx", "treelite"] | None, force: bool, threads: int | None,
    as_json: bool,
) -> None:  # fmt: skip
    """Write MODEL as ONNX or as a Treelite checkpoint.

    MODEL is either of those, XGBoost's JSON or UBJSON, or LightGBM's text. Nothing is written unless both
    runtimes agree.
    """
    to = to or _FORMATS.get(output.suffix.lower())
    if not to:
        raise click.UsageError("End the output's name in .onnx or .tl, or give the format with --to.")
    check_distinct(output, model)
    check_output(output, force)
    from future_onnx.jobs.convert import convert

    conversion = convert(model, to, threads=threads)
    conversion.save(output, force=force)
    if as_json:
        show_json({"status": "converted", "format": to, "output": str(output), "bytes": len(conversion.data)})
    else:
        say(f"Wrote {output} ({to}, {len(conversion.data):,} bytes). The runtimes agree on it.")
