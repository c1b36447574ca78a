"""Ed25519 keys in OpenSSH format."""

import base64

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey


class Key:
    def __init__(self, private: Ed25519PrivateKey) -> None:
        self._private = private
        self.public = public_line(private.public_key())

    def sign(self, statement: bytes) -> str:
        return base64.b64encode(self._private.sign(statement)).decode()


def public_line(key: Ed25519PublicKey) -> str:
    return key.public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode()


def signed_by(public: str, statement: bytes, signature: str) -> bool:
    try:
        key = formats.load_ssh_public_key(public.encode())
        if not isinstance(key, Ed25519PublicKey):
            return False
        key.verify(base64.b64decode(signature, validate=True), statement)
    except (InvalidSignature, UnsupportedAlgorithm, ValueError):
        return False
    return True
