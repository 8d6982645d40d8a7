"""Print the TypeScript declarations of the routes' arguments and answers, against which `tsc` checks the page."""

import types
import typing

import msgspec

from resultstore.dashboard import arguments, payloads
from resultstore.dashboard.tables import payloads as table_payloads

PLAIN = {str: "string", int: "number", float: "number", bool: "boolean", type(None): "null", typing.Any: "any"}


def declared(kind: typing.Any) -> str:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return f"({' | '.join(map(declared, parts))})"
    if origin is typing.Literal:
        return "string"
    if origin is list or (origin is tuple and parts[-1] is ...):
        return f"{declared(parts[0])}[]"
    if origin is tuple:
        return f"[{', '.join(map(declared, parts))}]"
    if origin is dict:
        return f"Record<string, {declared(parts[1])}>"
    return PLAIN.get(kind) or kind.__name__


print(f"export type Cell = {declared(payloads.Cell)};")
print(f"export type Fields = {declared(payloads.Fields)};")
for module in (payloads, arguments, table_payloads):
    for name, kind in vars(module).items():
        if not (isinstance(kind, type) and kind.__module__ == module.__name__):
            continue
        if issubclass(kind, msgspec.Struct):
            optional = {field.name for field in msgspec.structs.fields(kind) if not field.required}
        else:
            optional = kind.__optional_keys__
        hints = typing.get_type_hints(kind)
        fields = (f"{field}{'?' * (field in optional)}: {declared(hint)}" for field, hint in hints.items())
        print(f"export type {name} = {{ {'; '.join(fields)} }};")
