"""Notice a change to `logger.config`, which other trackers store and we do not."""

from collections.abc import Mapping
from typing import Any

from resultstore.core import values
from resultstore.core.cells import config_digest
from resultstore.errors import ResultStoreError, say


class ConfigWatch:
    """Created when `logger.config` is first read, so that a caller who only reuses its own dict gets no warning."""

    def __init__(self, config: Any) -> None:
        self.config = config
        self._seen = _digests(config)

    def check(self, stored: Mapping[str, Any] | None = None) -> None:
        """Warn of the keys that have changed, but for those that `stored` has."""
        before, self._seen = self._seen, _digests(self.config)
        changed = {key for key, _ in before.items() ^ self._seen.items()} - _digests(stored).keys()
        if changed:
            say(
                f"logger.config was changed in {', '.join(map(repr, sorted(changed)[:5]))}, which stores nothing. "
                "Call add_config({...}) to add values, or update_config to replace them all."
            )


def _digests(config: Any) -> dict[str, str]:
    try:
        flat = {} if config is None else values.flatten(values.plain_config(config))
    except ResultStoreError:
        return {"config": ""}
    return {key: config_digest({"": value}) for key, value in flat.items()}
