"""The report as one web page, with no script and nothing to fetch."""

from collections.abc import Mapping
from typing import Any

import jinja2

from future_onnx.evidence import plots
from future_onnx.evidence.edits import explain_technique
from future_onnx.evidence.findings import BASIS_NAMES, CLUE_NAMES, METRIC_NAMES, readable


def render_page(document: Mapping[str, Any]) -> str:
    """Render a report's JSON document. Names come from users' files, so everything is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["fixed"] = "{:.3f}".format
    environment.filters["readable"] = readable
    environment.filters["explained"] = explain_technique
    template = environment.get_template("report.html.j2")
    return template.render(
        document, plots=plots, basis_names=BASIS_NAMES, metric_names=METRIC_NAMES, clue_names=CLUE_NAMES
    )
