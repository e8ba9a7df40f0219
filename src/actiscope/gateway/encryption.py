"""Encrypting and authenticating what a job's ranks put in its Store, with their shared secret."""

import functools
import hashlib
import hmac
import logging
import os
import secrets

from actiscope.remote.protocol import SECRET_VARIABLE

SHORTEST_SECRET = 16  # characters
_NONCE_BYTES = 12

_log = logging.getLogger("actiscope")


def job_secret() -> bytes | None:
    """The secret in the environment, or None if there is none that is long enough."""
    secret = os.environ.get(SECRET_VARIABLE, "").strip()
    if len(secret) >= SHORTEST_SECRET:
        return os.fsencode(secret)
    if secret:
        _warn_of_short_secret()
    return None


class Cipher:
    """AES-256-GCM, with a key for one watched model of one job."""

    def __init__(self, secret: bytes, context: str) -> None:
        # Only a job on several machines pays for this import.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        master = _stretched(secret)
        self._aes = AESGCM(hmac.digest(master, f"key {context}".encode(), "sha256"))
        # Ranks that have another secret get another name, and never meet these.
        self.name = hmac.digest(master, f"name {context}".encode(), "sha256")[:6].hex()

    def encrypt(self, data: bytes, place: str) -> bytes:
        """The result is valid only for `place`, so it cannot be moved to another key."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._aes.encrypt(nonce, data, place.encode())

    def decrypt(self, data: bytes, place: str) -> bytes:
        """Empty, unless someone with the secret encrypted `data` for `place`."""
        from cryptography.exceptions import InvalidTag

        if len(data) <= _NONCE_BYTES:
            return b""
        try:
            return self._aes.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], place.encode())
        except InvalidTag:
            return b""


@functools.cache
def _stretched(secret: bytes) -> bytes:
    """scrypt makes each guess slow, in case the secret is a phrase."""
    return hashlib.scrypt(secret, salt=b"actiscope job", n=1 << 14, r=8, p=1, dklen=32)


@functools.cache
def _warn_of_short_secret() -> None:
    _log.warning(
        "actiscope: %s has fewer than %d characters, so it is not used, and ranks can be seen only "
        "on their own machines. `openssl rand -hex 32` makes a good one.",
        SECRET_VARIABLE,
        SHORTEST_SECRET,
    )
