"""The main job: a model and rows in, a checked model that has forgotten them out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Unpack

from future_onnx.deploy import Deployment, open_model
from future_onnx.evidence import History, NamedRecipe, assess, count_edits
from future_onnx.evidence.rehearsal import is_undecided
from future_onnx.evidence.scan import scan
from future_onnx.jobs.categories import OwnCategories
from future_onnx.jobs.forget_result import Findings, ForgetResult
from future_onnx.jobs.keywords import ForgetKeywords
from future_onnx.jobs.procedure import edit_trees
from future_onnx.jobs.rehearsal import rehearse
from future_onnx.jobs.retry import UNCONFIRMED, check_not_empty, check_retry, check_vouched
from future_onnx.jobs.runtime_check import RuntimeCheck
from future_onnx.jobs.settings import GatesSource, Settings, check_count
from future_onnx.jobs.stages import OnProgress, Stages
from future_onnx.kernels import thread_limit
from future_onnx.tables import Request, Source, read_request
from future_onnx.tables.other_columns import find_group_column
from future_onnx.tables.people import read_people
from future_onnx.tables.request import check_sources
from future_onnx.tables.sources.opening import reusable
from future_onnx_converters.model import Model

if TYPE_CHECKING:
    from future_onnx_converters.load import ModelSource


def forget(
    model: ModelSource | Deployment,
    forget: Source = None,
    retain: Source = None,
    *,
    holdout: Source = None,
    data: Source = None,
    forget_ids: Source = None,
    request_id: str | None = None,
    gates: GatesSource = None,
    strict: bool = False,
    threads: int | None = None,
    on_progress: OnProgress | None = None,
    seal: str | None = None,
    erased_ids: Sequence[str] = (),
    **keywords: Unpack[ForgetKeywords],
) -> ForgetResult:
    """Make `model` forget training rows. Nothing is written, or changed, until the result's `save`.

    `model` is a file, an MLflow or Triton folder, bytes, an `onnx.ModelProto` or a `treelite.Model`. Rows
    are a path, a data frame, an array or an (X, y) pair. Give `forget` and what you have of `retain`, or
    give the training table as `data` with `forget_ids` and `id_column`. `holdout` rows, which the model
    never saw, are needed for a verdict. `forget_and_publish` works out `seal` and `erased_ids` from the key
    and the receipts.
    """
    check_count("threads", threads)
    settings, stage = Settings.parse(gates, strict, **keywords), Stages(on_progress)
    with thread_limit(threads):
        with stage("load"):
            original, deployment = open_model(model)
            history, settings = History.parse(original.history), settings.for_model(original)
        result = ForgetResult(original, original, deployment, request_id, settings, stage.seconds)
        if history.has(request_id):
            check_sources(forget=forget, retain=retain, data=data, forget_ids=forget_ids)
            people = read_people(original, settings.tables, forget, forget_ids, reusable(data))
            if check_retry(history, request_id, people, seal):
                return result
            check_vouched(people)
            return replace(result, caveats=(UNCONFIRMED,))

        runtime = RuntimeCheck(original, is_audited=holdout is not None)
        with stage("read"):
            request = read_request(
                original, forget=forget, retain=retain, holdout=holdout, data=data, forget_ids=forget_ids,
                options=settings.tables, seed=settings.options.seed, objective=settings.options.objective,
                erased_ids=erased_ids,
            )  # fmt: skip
            check_not_empty(len(request.forget), request_id)
            deployment = deployment and deployment.without(request.forget)
        edited, findings = _apply(original, request, request_id, seal, settings, runtime, stage)
    return replace(result, model=edited, deployment=deployment, findings=findings)


def _apply(
    original: Model, request: Request, request_id: str | None, seal: str | None, settings: Settings,
    runtime: RuntimeCheck, stage: Stages,
) -> tuple[Model, Findings]:  # fmt: skip
    forget, retain, holdout, options = request.forget, request.retain, request.holdout, settings.options
    group_column = find_group_column(holdout, settings.group_column)
    runtime.begin(request, options.seed)

    with stage("unlearn"):
        edit = edit_trees(original, request, options, partial(stage.advance, "unlearn"))
        outcome = edit.outcome

    with stage("patch"):
        edits, patched = count_edits(original.ensembles, edit.ensembles), None
        technique = outcome.technique if edits.any else None
        if len(forget):  # A request that changes no tree is still on record.
            history = History.parse(original.history).after(
                original, edit.ensembles, request_id=request_id, knowledge=outcome.knowledge,
                anchors=outcome.anchors, n_rows=forget.n_total, n_retained=retain.n_total if retain else 0,
                method=options.method, technique=technique, seal=seal,
            )  # fmt: skip
            patched = original.patch(edit.ensembles, history.dumps())

    with stage("validate"):
        categories = OwnCategories.find(request, is_whole=outcome.knowledge == "all" or request.has_table)
        # The candidate keeps its categories, which the forget rows may need to be scored at all.
        candidate = runtime.reload(patched, edit.ensembles)
        written = categories.remove_from(candidate)

    with stage("assess"):
        scanned = (
            scan(original, candidate, written, forget, retain) if forget and retain and holdout else None
        )
        evidence = assess(
            original, candidate, forget, retain, edit.auditors, gates=settings.gates, anchors=outcome.anchors,
            seed=options.seed, scale=request.scale, n_calibrated=edit.n_calibrated,
            needs_effect=edit.is_approximate, group_column=group_column, scan=scanned,
        )  # fmt: skip

    if settings.rehearse and forget and is_undecided(evidence):
        with stage("rehearse"):
            candidate.release_runtime()
            evidence = rehearse(
                original, request, edit, evidence, settings, partial(stage.advance, "rehearse")
            )

    binding, read = request.binding.given_r2(evidence.lowest_r2), outcome.recipe
    recipe = NamedRecipe.of(read, original, binding.columns, binding.weight_column) if read else None
    return written, Findings(
        binding, outcome.knowledge, technique, outcome.regrown_below, edits, evidence, request.n_unmatched,
        (*request.notices, *categories.notices), recipe, is_edited=bool(edits.any or categories.n_removed),
    )  # fmt: skip
