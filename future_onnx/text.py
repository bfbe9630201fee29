"""Names come from other people's files. These keep them text wherever they are shown."""

import hashlib
import re

# A spreadsheet may split on a semicolon as well as a comma, so a cell can also start after one.
_FORMULA_START = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?")


def plain(text: str) -> str:
    """Spell out control characters, which a terminal would otherwise obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def as_cell(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would take for a formula."""
    return text if _NUMBER.fullmatch(text) else _FORMULA_START.sub(r"\1'", plain(text))


def as_file_name(text: str) -> str:
    """Return `text` if it is a safe name, and otherwise one that no other text gives."""
    safe = re.sub(r"[^\w.-]|^\.", "_", text, flags=re.ASCII)[:60]
    return text if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
