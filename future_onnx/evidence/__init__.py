"""What an edit changed, whether that is acceptable, and the records that say so."""

from future_onnx.evidence.assessment import assess
from future_onnx.evidence.edits import Edits, count_edits, explain_technique
from future_onnx.evidence.findings import Check, Evidence, Verdict
from future_onnx.evidence.gates import Gates
from future_onnx.evidence.history import History, leak_notices
from future_onnx.evidence.recipe import NamedRecipe
from future_onnx.evidence.report import Report, build_report, check_report_path, is_report_of

__all__ = [
    "Check",
    "Edits",
    "Evidence",
    "Gates",
    "History",
    "NamedRecipe",
    "Report",
    "Verdict",
    "assess",
    "build_report",
    "check_report_path",
    "count_edits",
    "explain_technique",
    "is_report_of",
    "leak_notices",
]
