"""MessagePack for plain values, extended to attachments, and to the integers and text that the format leaves out."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from resultstore.core.attachments import Attachment, attachments_in
from resultstore.core.values import MAX_INT_DIGITS
from resultstore.errors import LimitError

_LONG_INT, _RAW_TEXT, _ATTACHMENT = 1, 2, 3
_STAMPED = 4  # A reference, as JSON. A release that lacks this code reads it as text.

Keep = Callable[[Attachment], Attachment]  # Puts a large file where it is safe, and returns what to pack for it.


class _Extended:
    """Unlike msgspec's `Ext`, usable as a dict key. Not a dataclass, which msgspec would encode as a map."""

    def __init__(self, code: int, data: bytes) -> None:
        self.code, self.data = code, data


def _extend(value: Any, contents: bool, keep: Keep | None) -> Any:
    if isinstance(value, dict):
        return {_extend(key, contents, keep): _extend(item, contents, keep) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_extend(item, contents, keep) for item in value]
    if isinstance(value, Attachment):
        data = value.content() if contents else None
        if keep and data is None and value.is_large:
            value = keep(value)
            data = value.data
        if value.stamp:
            return _Extended(_STAMPED, json.dumps(value.description() | {"stamp": value.stamp}).encode())
        # The checksum of bytes that go along is left to the reader, which is not the training thread.
        sha256 = value.sha256 if data is None else None
        fields = value.kind, value.media_type, data, value.caption, value.path, value.size, sha256
        return _Extended(_ATTACHMENT, pack(fields))
    if isinstance(value, str) and not (type(value) is str and value.isascii()):
        return _Extended(_RAW_TEXT, value.encode(errors="surrogatepass"))
    if isinstance(value, int) and value.bit_length() > 63:
        if value.bit_length() > MAX_INT_DIGITS * 10 // 3:
            raise LimitError(f"An integer is past the limit of {MAX_INT_DIGITS:,} digits. Log its logarithm.")
        return _Extended(_LONG_INT, value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True))
    return value


def _restore(code: int, data: memoryview) -> int | str | Attachment:
    if code == _ATTACHMENT:
        attachment = Attachment(*unpack(data))
        _ = attachment.sha256  # Now, and not under the store's lock.
        return attachment
    if code == _STAMPED:
        return Attachment(data=None, **json.loads(bytes(data)))
    if code == _LONG_INT:
        return int.from_bytes(data, "big", signed=True)
    return bytes(data).decode(errors="surrogatepass")


_encode = msgspec.msgpack.Encoder().encode
_encode_extended = msgspec.msgpack.Encoder(enc_hook=lambda item: msgspec.msgpack.Ext(item.code, item.data)).encode
unpack = msgspec.msgpack.Decoder(ext_hook=_restore).decode


def pack(value: Any, contents: bool = True, keep: Keep | None = None) -> bytes:
    """Without `contents`, an attachment is packed with its SHA-256 in place of its bytes, as a large file always is."""
    try:
        return _encode(value)
    except (OverflowError, UnicodeEncodeError, TypeError):
        return _encode_extended(_extend(value, contents, keep))


def packed_size(values: Sequence[Any]) -> int:
    """About what `pack` would give, without reading any attachment's bytes."""
    try:
        return len(_encode(values))
    except (OverflowError, UnicodeEncodeError, TypeError):
        stored = sum(one.size or 0 for one in attachments_in(list(values)) if one.sha256 and not one.is_large)
        return len(pack(values, contents=False)) + stored
