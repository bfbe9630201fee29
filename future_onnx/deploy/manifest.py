"""A fleet's manifest: one request, and for each model the table that it was trained on."""

import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from future_onnx.errors import BadUsage

MOST_MODELS = 10_000
_PATHS = ("path", "data", "holdout", "forget_ids", "gates", "output", "report", "receipts", "key_file")
_REQUIRED = ("path", "data", "id_column", "forget_ids", "request_id")
_SHARED = ("forget_ids", "request_id", "receipts", "key_file")


@dataclass(frozen=True)
class Member:
    """One model of the fleet. Its paths are absolute, since a worker has a folder of its own."""

    name: str
    path: Path
    arguments: dict[str, Any]  # the other keys of its table, over those at the top of the manifest


def read_manifest(file: Path, overrides: Mapping[str, Any]) -> list[Member]:
    """Return the models in order. `overrides` stand in for keys at the top of the manifest."""
    try:
        top = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise BadUsage(f"Cannot read the manifest {file}: {error.strerror}.") from None
    except ValueError as error:
        raise BadUsage(f"The manifest {file} is not TOML in UTF-8: {error}.") from None
    tables = top.pop("model", None)
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise BadUsage(f"{file} lists no models. Give each one a [[model]] table.")
    if len(tables) > MOST_MODELS:
        raise BadUsage(f"{file} lists {len(tables):,} models, and the limit is {MOST_MODELS:,}. Split it.")
    members = [_member(file, number, top | dict(overrides), table) for number, table in enumerate(tables, 1)]
    for name, count in Counter(member.name for member in members).items():
        if count > 1:
            raise BadUsage(f"{file} lists {name} twice. Give each model a name of its own.")
    return members


def _member(file: Path, number: int, shared: dict[str, Any], table: dict[str, Any]) -> Member:
    where, keys = f"Model {number} of {file}", shared | table
    for key in _SHARED:
        if key in table:
            raise BadUsage(f"{where} has its own {key}. A fleet shares one: put it at the top of the file.")
    for key in _REQUIRED:
        if key not in keys:
            raise BadUsage(f"{where} has no {key}. Add it to the manifest.")
    for key in (*_PATHS, "name", "request_id"):
        if not isinstance(keys.get(key, ""), str):
            raise BadUsage(f"{where} needs its {key} as text in quotes.")
    name = keys.pop("name", keys["path"])
    keys |= {key: file.absolute().parent / keys[key] for key in _PATHS if key in keys}
    return Member(name, keys.pop("path"), keys)
