"""Sweeps to queue, and what happens to their workers."""

import textwrap
from pathlib import Path

import yaml
from sqlalchemy import update

from resultstore.core.statuses import STALE_MICROSECONDS
from resultstore.storage.models import attempts, trials


def grid(**values):
    return {"name": "s", "method": "grid", "parameters": {key: {"values": list(one)} for key, one in values.items()}}


def sweep_file(definition, script="", name="train.py"):
    Path(name).write_text(textwrap.dedent(script))
    command = {"command": ["sh", name, "${args_no_hyphens}"]} if name.endswith(".sh") else {"program": name}
    Path("sweep.yaml").write_text(yaml.safe_dump(command | definition, sort_keys=False))
    return "sweep.yaml"


def statuses(store):
    return dict(store.sql("SELECT trial, status FROM trials ORDER BY trial").values)


def cut_off(store, log):
    """As on a node that is out of reach: it goes on logging, its lock cannot be seen, and its heartbeat is stale."""
    journal = log.recorder.journal
    log.flush()
    with log.recorder.writer.database.fork_lock:
        journal.offline = True
    hidden = [path.rename(path.name) for path in journal.folder.glob(f"{journal.attempt}*")]
    for lock in journal._locks.values():
        lock.release()
    journal.rotate, rotate = lambda: None, journal.rotate
    with store._open.database.write(30) as conn:
        for table in (attempts, trials):
            conn.execute(update(table).values(heartbeat_at=table.c.heartbeat_at - STALE_MICROSECONDS))

    def come_back():
        for path in hidden:
            path.rename(journal.folder / path.name)
        journal.offline, journal.rotate = False, rotate

    return come_back
