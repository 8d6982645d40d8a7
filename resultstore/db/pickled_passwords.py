"""Carry a password through a pickle to this job's other processes, and to nobody who finds the pickle in a file.

The key is never on disk. It comes from the random one that `multiprocessing` and joblib hand to their workers.
"""

import hashlib
import itertools
import os

_KEY_VARIABLE = "RESULTSTORE_JOB_KEY"  # For the children of other launchers.
_NONCE, _CHECK = 16, bytes(16)


def seal(text: str) -> list[bytes]:
    """The text, encrypted once with each key that a child process may have."""
    keys = _own_key(), os.environ.setdefault(_KEY_VARIABLE, _own_key())
    nonces = {key: os.urandom(_NONCE) for key in keys}
    return [nonce + _xor_keystream(_CHECK + text.encode(), key, nonce) for key, nonce in nonces.items()]


def unseal(sealed: list[bytes]) -> str | None:
    """The decrypted text, or None in a process of another job."""
    for key, ciphertext in itertools.product((_own_key(), os.environ.get(_KEY_VARIABLE, "")), sealed):
        if (opened := _xor_keystream(ciphertext[_NONCE:], key, ciphertext[:_NONCE])).startswith(_CHECK):
            return opened.removeprefix(_CHECK).decode()
    return None


def _own_key() -> str:
    import multiprocessing

    return hashlib.sha256(bytes(multiprocessing.current_process().authkey)).hexdigest()


def _xor_keystream(data: bytes, key: str, nonce: bytes) -> bytes:
    stream = hashlib.shake_256(key.encode() + nonce).digest(len(data))
    return bytes(byte ^ key_byte for byte, key_byte in zip(data, stream, strict=True))
