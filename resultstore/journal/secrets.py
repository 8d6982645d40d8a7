"""The parts of each kind of event that can hold a secret."""

import json
from typing import Any, TypeVar

from resultstore.core.attachments import Attachment
from resultstore.core.masking import Masker
from resultstore.journal import events
from resultstore.storage.names import CODE_PREFIX, CONFIG_PREFIX

_Event = TypeVar("_Event", bound=events.Event)
# What importers remember of a run beside their place in its files.
_REMEMBERED = ("config", "hparams", "tags", "alerts", "stderr", "unfinished")


def masked_event(event: _Event, masker: Masker) -> _Event:
    changes = _changes(event, masker)
    return event._replace(**changes) if changes else event  # type: ignore[return-value]


def masked_import_state(state: str, masker: Masker) -> str:
    def walk(value: Any) -> Any:
        if type(value) is not dict:
            return value
        return {key: (masker.value if key in _REMEMBERED else walk)(item) for key, item in value.items()}

    return json.dumps(walk(json.loads(state)), separators=(",", ":"))


def masked_correction(field: str, correction: Any, masker: Masker) -> Any:
    """A secret's key loses the digests of its wrong values, from which a short one could be found."""
    key, (value, wrong) = field.removeprefix(CONFIG_PREFIX), correction
    return [masker.value(value, key), wrong if masker.value("text", key) == "text" else []]


def _changes(event: events.Event, masker: Masker) -> dict[str, Any]:
    match event:
        case events.Started(config=config, provenance=provenance):
            if provenance and provenance.get("command"):
                provenance = provenance | {"command": masker.command(provenance["command"])}
            return {"config": config and masker.config(config), "provenance": provenance}
        case events.Configured(config=config):
            return {"config": masker.config(config)}
        case events.Tagged(tags=tags):
            return {"tags": masker.tags(tags)}
        case events.Message(text=text, title=title):
            return {"text": masker.text(text), "title": title and masker.text(title)}
        case events.Failed(message=message, traceback=traceback):
            return {"traceback": traceback and masker.text(traceback), "message": masker.text(message)}
        case events.Printed(lines=lines):
            return {"lines": masker.lines(lines)}
        case events.Described(driver=driver):
            return {"driver": driver and masker.config(driver)}
        case events.Sourced(state=state):
            return {"state": masked_import_state(state, masker)}
        case events.Attached(key=key, attachment=held) if key.startswith(CODE_PREFIX) and (data := held.content()):
            data = masker.code(data, key)
            return {"attachment": Attachment(held.kind, held.media_type, data, held.caption, held.path)}
    return {}
