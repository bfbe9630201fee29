"""`forget` from disk to disk, as the command and a fleet run it: outputs checked first, and safe to retry."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from converters import load
from converters.errors import FutureOnnxError
from converters.model import Model
from future_onnx.deploy import Deployment, locate
from future_onnx.evidence import History, check_report_path
from future_onnx.jobs.forget import forget
from future_onnx.jobs.forget_result import ForgetResult
from future_onnx.output import check_distinct, check_output, staged

_INPUTS = ("forget", "retain", "holdout", "data", "forget_ids", "gates")


@dataclass(frozen=True)
class Published:
    result: ForgetResult
    output: Path | None  # where the model now is; None if none was written
    report: Path | None  # None unless this run wrote one


def forget_and_publish(
    model: Path,
    *,
    output: Path | None = None,
    report: Path | None = None,
    force: bool = False,
    dry_run: bool = False,
    **arguments: Any,
) -> Published:
    """Run `forget` with `arguments`, then write what the verdict allows."""
    deployment = locate(model)
    destination = output or deployment.default_output()
    adds_version = deployment.versioned and not output
    # A retry finds its own earlier result: at the destination, or as the newest version.
    earlier = deployment.root if adds_version else destination
    is_redo = force and deployment.is_file
    if not is_redo and (answer := _answer_in(earlier, deployment, arguments.get("request_id"))):
        return Published(forget(answer, **arguments), earlier, None)

    inputs = [arguments.get(name) for name in _INPUTS]
    if not dry_run:
        check_distinct(destination, *inputs)
        deployment.check_output(destination, force)
    if report:
        check_report_path(report)
        check_distinct(report, destination, deployment.model_file, *inputs)
        check_output(report, force)

    result = forget(deployment, **arguments)
    writes = not (dry_run or result.exit_code or (adds_version and result.model is result.original))
    report = report if result.findings else None
    with ExitStack() as stack:
        if report:  # Drafted first and named last, so that a full disk leaves no model without its record.
            stack.enter_context(staged(report, force)).write_bytes(
                result.report(written=writes).render(report)
            )
        saved = result.save(destination, force=force) if writes else None
    return Published(result, saved, report)


def _answer_in(place: Path, deployment: Deployment, request_id: str | None) -> Model | None:
    """Return the model at `place` if it came of applying this request to the deployed model."""
    if request_id is None:
        return None
    try:
        found = deployment.model if place == deployment.root else load(deployment.model_file_in(place))
    except FutureOnnxError:  # Nothing is there, or nothing of ours.
        return None
    requests = History.parse(found.history).requests
    sources = [entry.previous_sha256 for entry in requests if entry.id == request_id]
    return found if sources and deployment.model.sha256 in (*sources, found.sha256) else None
