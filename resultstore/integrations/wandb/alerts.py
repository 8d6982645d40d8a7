"""`wandb.alert`, which raises an alert of one title at most once in its `wait_duration`."""

import datetime
import enum
import math
import time
from typing import Any

from resultstore.core.text import shortened
from resultstore.journal.events import AFTER_TITLE
from resultstore.loggers.sql import LONGEST_TITLE, SQLLogger, checked_alert

_WAIT_SECONDS = 60.0  # W&B's default.


class AlertLevel(enum.Enum):
    INFO, WARN, ERROR = "INFO", "WARN", "ERROR"


def alert(logger: SQLLogger, raised_at: dict[str, float], title: str, text: str, level: Any, wait: Any) -> None:
    """One that comes too soon is kept as a message."""
    known = level if getattr(level, "value", level) in ("WARN", "ERROR") else AlertLevel.INFO
    title, text, number = checked_alert(shortened(str(title).strip(), LONGEST_TITLE) or "Alert", text, known)
    seconds = wait.total_seconds() if isinstance(wait, datetime.timedelta) else _WAIT_SECONDS if wait is None else wait
    if time.time() - raised_at.get(title, -math.inf) < seconds:
        logger.on_message(title + AFTER_TITLE + text, number)
    else:
        raised_at[title] = time.time()
        logger.alert(title, text, number)
