"""Decode the few protobuf messages of W&B's that hold a run's results. Bad bytes raise ValueError."""

import functools
import json
from collections.abc import Iterable
from typing import Any

import msgspec
from google.protobuf.message import DecodeError

from resultstore.core.values import MAX_DEPTH

# The fields that we read, by number. Text is declared as bytes, so that invalid UTF-8 does not cost a whole record.
_MESSAGES = {
    "Record": "2 History history, 3 Changes summary, 4 Output output, 5 Changes config, 7 Stats stats, "
    "8 Artifact artifact, 9 TensorBoard tensorboard, 10 Alert alert, 12 Metric metric, 13 Output output_raw, "
    "17 Run run, 18 Exit exit",
    "Artifact": "4 bytes type, 12 Manifest manifest, 15 bytes client_id",
    "Manifest": "4 repeated Entry contents",
    "Entry": "1 bytes path, 2 bytes digest, 6 bytes local_path",
    "TensorBoard": "1 bytes log_dir",
    "Item": "1 bytes key, 2 repeated bytes nested_key, 4 bool boolean, 5 sint64 integer, 6 double number, "
    "7 bytes text, 8 bytes json, 16 bytes value_json",
    "History": "1 repeated Item item, 2 Step step",
    "Step": "1 int64 num",
    "Changes": "1 repeated Item update, 2 repeated Item remove",
    "Output": "1 int64 output_type, 2 Timestamp timestamp, 3 bytes line",
    "Stats": "2 Timestamp timestamp, 3 repeated Item item",
    "Alert": "1 bytes title, 2 bytes text, 3 bytes level",
    "Metric": "1 bytes name, 2 bytes glob_name, 4 bytes step_metric, 7 MetricSummary summary, 8 int64 goal, "
    "10 bool expanded_from_glob",
    "MetricSummary": "1 bool min, 2 bool max, 3 bool mean, 4 bool best, 5 bool last",
    "Run": "1 bytes run_id, 3 bytes project, 4 Changes config, 6 bytes run_group, 7 bytes job_type, "
    "8 bytes display_name, 9 bytes notes, 10 repeated bytes tags, 12 bytes sweep_id, 17 Timestamp start_time",
    "Exit": "1 int64 exit_code, 2 int64 runtime, 4 int64 relative_time_ms",
    "Timestamp": "1 int64 seconds, 2 int64 nanos",
}
_strict_json = msgspec.json.Decoder().decode


def decode(record: bytes) -> tuple[str, Any]:
    """The name of the record's one field, and its message. The name is empty for the kinds that we do not read."""
    try:
        fields = _message_classes()["Record"].FromString(record).ListFields()
    except DecodeError as error:
        raise ValueError(error) from None
    return (fields[0][0].name, fields[0][1]) if fields else ("", None)


def text(field: bytes) -> str:
    return field.decode(errors="replace")


def seconds(timestamp: Any) -> float:
    return float(timestamp.seconds + timestamp.nanos / 1e9)


def nested(items: Iterable[Any], into: dict[str, Any] | None = None) -> dict[str, Any]:
    """The items of a history, summary or config as a nested dict."""
    root = {} if into is None else into
    for keys, value in [(_keys(item), _value(item)) for item in items]:  # A bad item must leave `into` unchanged.
        inner = root
        for key in keys[:-1]:
            if type(inner.get(key)) is not dict:
                inner[key] = {}
            inner = inner[key]
        inner[keys[-1]] = value
    return root


def remove(item: Any, config: Any) -> None:
    *parents, last = _keys(item)
    for key in parents:
        config = config.get(key) if type(config) is dict else None
    if type(config) is dict:
        config.pop(last, None)


def _keys(item: Any) -> list[str]:
    if len(keys := item.nested_key) > MAX_DEPTH:
        raise ValueError("a key is nested too deeply")
    return list(map(text, keys)) if keys else [text(item.key)]


def _value(item: Any) -> Any:
    """An item holds its value as JSON, or in the field for its type."""
    if data := item.value_json or item.json:
        try:
            return _strict_json(data)
        except msgspec.DecodeError:  # As for NaN.
            return json.loads(text(data))
    if item.HasField("text"):
        return text(item.text)
    return next((getattr(item, name) for name in ("number", "integer", "boolean") if item.HasField(name)), None)


@functools.cache
def _message_classes() -> Any:
    """Every class must stay cached: protobuf before 4.25 segfaults once an inner message's class is collected."""
    from google.protobuf import descriptor_pb2, message_factory  # Here, as they are slow to load.

    file = descriptor_pb2.FileDescriptorProto(name="wandb.proto")
    for message_name, declarations in _MESSAGES.items():
        fields = file.message_type.add(name=message_name).field
        for number, *repeated, kind, name in map(str.split, declarations.split(",")):
            # Protobuf 4.22 does not infer `type` from `type_name`.
            type_, type_name = ("TYPE_MESSAGE", kind) if kind in _MESSAGES else (f"TYPE_{kind.upper()}", None)
            label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
            fields.add(name=name, number=int(number), label=label, type=type_, type_name=type_name)
    return message_factory.GetMessages([file])
