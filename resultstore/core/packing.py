"""MessagePack for plain values, extended to the integers and text that the format leaves out."""

from typing import Any

import msgspec

from resultstore.core.values import MAX_INT_DIGITS
from resultstore.errors import LimitError

_LONG_INT, _RAW_TEXT = 1, 2


class _Extended:
    """Unlike msgspec's `Ext`, usable as a dict key. Not a dataclass, which msgspec would encode as a map."""

    def __init__(self, code: int, data: bytes) -> None:
        self.code, self.data = code, data


def _extend(value: Any) -> Any:
    if isinstance(value, dict):
        return {_extend(key): _extend(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_extend(item) for item in value]
    if isinstance(value, str) and not (type(value) is str and value.isascii()):
        return _Extended(_RAW_TEXT, value.encode(errors="surrogatepass"))
    if isinstance(value, int) and value.bit_length() > 63:
        if value.bit_length() > MAX_INT_DIGITS * 10 // 3:
            raise LimitError(f"An integer is past the limit of {MAX_INT_DIGITS:,} digits. Log its logarithm.")
        return _Extended(_LONG_INT, value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True))
    return value


def _restore(code: int, data: memoryview) -> int | str:
    if code == _LONG_INT:
        return int.from_bytes(data, "big", signed=True)
    return bytes(data).decode(errors="surrogatepass")


_encode = msgspec.msgpack.Encoder().encode
_encode_extended = msgspec.msgpack.Encoder(enc_hook=lambda item: msgspec.msgpack.Ext(item.code, item.data)).encode
unpack = msgspec.msgpack.Decoder(ext_hook=_restore).decode


def pack(value: Any) -> bytes:
    try:
        return _encode(value)
    except (OverflowError, UnicodeEncodeError, TypeError):
        return _encode_extended(_extend(value))
