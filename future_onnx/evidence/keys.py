"""The secret that signs receipts, and makes digests of people useless to anyone else."""

import hmac
import json
import os
from dataclasses import dataclass
from pathlib import Path

from future_onnx.errors import BadUsage

VARIABLE = "FUTURE_ONNX_KEY"
HOW_TO_GIVE = f"Set {VARIABLE}, or pass --key-file."
_SHORTEST = 32
_FEWEST_DISTINCT = 8
_JSON = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


@dataclass(frozen=True, repr=False)
class Key:
    secret: bytes

    @classmethod
    def find(cls, file: str | os.PathLike[str] | None = None) -> "Key | None":
        """Return the key in `file`, or else in the environment, or None if there is neither."""
        if file is None and VARIABLE not in os.environ:
            return None
        try:
            secret = (os.fsencode(os.environ[VARIABLE]) if file is None else Path(file).read_bytes()).strip()
        except OSError as error:  # The name is not repeated, since it may be the key itself.
            raise BadUsage(f"Cannot read --key-file: {error.strerror}.") from None
        if len(secret) < _SHORTEST or len(set(secret)) < _FEWEST_DISTINCT:
            raise BadUsage(
                f"The key in {VARIABLE if file is None else '--key-file'} must be {_SHORTEST} or more random "
                'characters. Make one with: python -c "import secrets; print(secrets.token_hex())"'
            )
        return cls(secret)

    @property
    def id(self) -> str:
        """A public name, which tells a wrong key from a forgery."""
        return self.digest("key", "")[:16]

    def digest(self, purpose: str, value: object) -> str:
        """Return 128 bits of an HMAC. Stored receipts depend on every detail of this."""
        message = _JSON.encode(["future-onnx", purpose, value])
        return hmac.digest(self.secret, message.encode(), "sha256")[:16].hex()
