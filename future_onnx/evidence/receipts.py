"""The signed record of one closed ticket, and the folder that keeps such records."""

import hmac
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from future_onnx.errors import BadReceipt
from future_onnx.evidence.history import History
from future_onnx.evidence.keys import Key
from future_onnx.tables.people import Person
from future_onnx.text import as_file_name

VERSION = 1
Outcome = Literal["erased", "rows_erased", "already_erased", "not_in_table"]


@dataclass(frozen=True)
class Receipt:
    ticket: str
    created: str
    seal: str  # a keyed digest of the whole request, which the model's history repeats
    people: dict[str, Outcome]  # by keyed digest
    rows: list[str]  # keyed digests, of a request by rows
    origin_sha256: str  # of the model as it was trained, which tells one model's receipts from another's
    before_sha256: str
    after_sha256: str
    verdict: str | None  # None where nothing was measured

    @property
    def is_edit(self) -> bool:
        return self.before_sha256 != self.after_sha256

    def is_in(self, history: History) -> bool:
        """Return whether a model with this history has all that the ticket asked for."""
        return not self.is_edit or any((e.id, e.seal) == (self.ticket, self.seal) for e in history.requests)

    def signed(self, key: Key) -> bytes:
        body = {"receipt_version": VERSION, **asdict(self), "key_id": key.id}
        return (json.dumps(body | {"signature": key.digest("receipt", body)}, indent=1) + "\n").encode()


@dataclass(frozen=True)
class Ledger:
    """The receipts of a folder, oldest first, and the files there that the key did not sign."""

    receipts: dict[Path, Receipt]
    altered: tuple[Path, ...]

    @classmethod
    def read(cls, files: Iterable[Path], key: Key) -> "Ledger":
        stored = {file: _parse(file) for file in sorted(files) if not file.name.startswith(".")}
        stored = {
            file: body for file, body in stored.items() if "signature" in body or "report_version" not in body
        }
        if stored and all(body.get("key_id", key.id) != key.id for body in stored.values()):
            raise BadReceipt("No receipt there was signed with this key. Check the key and the folder.")
        names = [field.name for field in fields(Receipt)]
        sound = {
            file: Receipt(**{name: body[name] for name in names})
            for file, body in stored.items()
            if _is_signed(body, key)
        }
        receipts = dict(sorted(sound.items(), key=lambda item: item[1].created))
        return cls(receipts, tuple(file for file in stored if file not in sound))

    def of(self, origin_sha256: str) -> dict[Path, Receipt]:
        return {file: r for file, r in self.receipts.items() if r.origin_sha256 == origin_sha256}


def digests(key: Key, person: Person) -> tuple[str, str]:
    """Return a person's digest for tables that hold ids as text, and for those that hold numbers."""
    return key.digest("id", person.id), key.digest("number", person.number)


def receipt_name(ticket: str, after_sha256: str) -> str:
    return f"{as_file_name(ticket)}.{after_sha256[:12]}.json"


def _parse(file: Path) -> dict[str, Any]:
    """Return the file's object, or an empty one if it has none."""
    try:
        body = json.loads(file.read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise BadReceipt(f"Cannot read the receipt {file}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        return {}
    if not isinstance(body, dict):
        return {}
    if isinstance(version := body.get("receipt_version"), int) and version > VERSION:
        raise BadReceipt(
            f"{file} is a receipt of version {version}, and this release reads version {VERSION}. "
            "Upgrade future-onnx."
        )
    return body


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated key would show a reader one value, and have the other checked."""
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError
    return found


def _is_signed(stored: dict[str, Any], key: Key) -> bool:
    body = {name: value for name, value in stored.items() if name != "signature"}
    signature = stored.get("signature")
    is_text = isinstance(signature, str) and signature.isascii()
    return is_text and hmac.compare_digest(str(signature), key.digest("receipt", body))
