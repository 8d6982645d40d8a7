"""The statuses of trials and attempts, the roles of attempts, and when silence counts as a crash."""

from resultstore.errors import InvalidValueError

PENDING = "PENDING"
RUNNING = "RUNNING"
PAUSED = "PAUSED"
TERMINATED = "TERMINATED"
ERROR = "ERROR"
INTERRUPTED = "INTERRUPTED"
CRASHED = "CRASHED"

WORST_FIRST = (ERROR, CRASHED, INTERRUPTED, RUNNING, PAUSED, PENDING, TERMINATED)
END_STATUSES = [status for status in WORST_FIRST if status != RUNNING]

UNEXPLAINED = {
    CRASHED: "The process vanished: it was killed, ran out of memory or lost its machine.",
    ERROR: "The trial failed and left no message.",
}
ENDED_BADLY = "{} ended in NaN or an infinity."

TRAINING, FOLLOW_UP = "training", "follow-up"

HEARTBEAT_SECONDS = 30
STALE_MICROSECONDS = 300 * 10**6


def checked_end_status(status: object) -> str:
    if status not in END_STATUSES:
        raise InvalidValueError(f"status must be one of {', '.join(END_STATUSES)}, not {status!r}.")
    return str(status)
