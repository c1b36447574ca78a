"""The one spelling of JSON that is hashed and signed."""

import hashlib
import json

_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)


def canonical(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
