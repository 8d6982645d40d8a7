"""A config, as TensorBoard's hparams plugin holds it."""

import json
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData
from tensorboardX.proto.summary_pb2 import Summary, SummaryMetadata

from resultstore.core.cells import json_safe
from resultstore.core.masking import masked_config
from resultstore.core.values import MAX_EXACT_INT, whole_number
from resultstore.loggers.files import encoded

PLUGIN = "hparams"


def read_hparams(content: bytes) -> dict[str, Any]:
    """The plugin has one type of number, so whole ones come back as integers."""
    config = {}
    for name, held in sorted(HParamsPluginData.FromString(content).session_start_info.hparams.items()):
        kind = held.WhichOneof("kind")
        value = getattr(held, kind) if kind in ("number_value", "string_value", "bool_value") else None
        whole = whole_number(value)
        config[name] = value if whole is None else whole
    return config


def hparams_event(flat_config: dict[str, Any], wall_time: float) -> Any:
    data = HParamsPluginData()
    data.session_start_info.start_time_secs = wall_time
    for name, value in masked_config(flat_config).items():
        held = data.session_start_info.hparams[encoded(name).decode()]
        if type(value) is bool:
            held.bool_value = value
        elif type(value) is float or (type(value) is int and abs(value) <= MAX_EXACT_INT):
            held.number_value = value
        else:
            held.string_value = encoded(value if type(value) is str else json.dumps(json_safe(value))).decode()
    plugin = SummaryMetadata.PluginData(plugin_name=PLUGIN, content=data.SerializeToString())
    start = Summary.Value(tag="_hparams_/session_start_info", metadata=SummaryMetadata(plugin_data=plugin))
    return Event(wall_time=wall_time, summary=Summary(value=[start]))
