"""Put stores through random accidents, and compare each with a model of what its writers had had acknowledged.

Writers are killed, fork, copy and read the store's files, open a Store, have clocks that lag, and resume with equal,
changed and no configs or go back unannounced, while other programs read or lock the store. Between them, trials are
evaluated, corrected and branched. Before that, a sweep is run by agents that are killed, as are their trainings.
Exits with 1 on any difference from the model. A seed fixes the choices, but not the instant at which a kill lands.
"""

import argparse
import gc
import importlib
import os
import random
import shutil
import sys
import tempfile
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import sweep
from audit import KINDS, Auditor, Fault
from events import Round
from processes import Process, ProcessError, connect
from sqlalchemy import make_url

from resultstore import ResultStoreWarning, SQLLogger, Store

EVENTS_PER_STORE = 250
# Small segments and quick batches, so that accidents also land in rotating, reclaiming and committing.
TUNING = {"SEGMENT_BYTES": 20_000, "INTERVAL": 0.1}


def set_private(name: str, value: object) -> None:
    """Wherever the release under test keeps it."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("resultstore.") and name in vars(module):
            setattr(module, name, value)


@contextmanager
def new_store(server: str | None) -> Iterator[tuple[Path, str]]:
    """A folder for logs and journals, and the location of a store that does not exist yet."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, RESULTSTORE_JOURNAL_DIR=f"{folder}/spare"),
    ):
        if not server:
            yield Path(folder), f"{folder}/results.db"
            return
        name = f"torture_{uuid.uuid4().hex}"
        administer(server, f"CREATE DATABASE {name}")
        try:
            yield Path(folder), make_url(server).set(database=name).render_as_string(hide_password=False)
        finally:
            administer(server, f"DROP DATABASE {name} WITH (FORCE)")


def administer(server: str, statement: str) -> None:
    with closing(connect(server)) as connection:
        connection.autocommit = True
        connection.execute(statement)


def warm_up(server: str | None) -> None:
    """Import everything once, so that a writer costs only a fork."""
    with new_store(server) as (_, location):
        importlib.import_module("resultstore.loggers.monitors.gauges")
        SQLLogger(store=location).close()
        with Store(location) as store:
            store.sql("SELECT trial FROM trials")
    gc.freeze()


def audit(location: str, played: Round) -> Iterator[Fault]:
    """In a process of its own, which a damaged file may crash."""
    for part in ("store_faults", "file_faults"):
        auditor = Process(Auditor(location, played.trials))
        try:
            auditor.ask(part)
            yield from auditor.answer()
        except ProcessError as error:
            yield Fault("damage", str(error))
        finally:
            auditor.kill()


def report(name: str, faults: list[Fault], folder: Path, options: argparse.Namespace) -> None:
    for kind, count in Counter(fault.kind for fault in faults).items():
        first = next(fault.detail for fault in faults if fault.kind == kind)
        print(f"store {name}: {kind} {count:,}, first: {first.strip().splitlines()[-1][:300]}", flush=True)
    if faults and options.keep:
        (folder / "faults.txt").write_text("".join(f"{kind}: {detail}\n" for kind, detail in faults))
        pipes = shutil.ignore_patterns("run-*")
        shutil.copytree(folder, options.keep / f"{options.seed}-{name}", ignore=pipes, dirs_exist_ok=True)


def play(number: int, events: int, options: argparse.Namespace) -> tuple[Round, list[Fault]]:
    with new_store(options.server) as (folder, location):
        played = Round(folder, location, options.writers, random.Random(f"{options.seed}/{number}"))
        played.run(events)
        faults = [*played.faults, *audit(location, played)]
        (folder / "events.txt").write_text("\n".join(played.history) + "\n")
        report(str(number), faults, folder, options)
    return played, faults


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("torture", description=__doc__)
    parser.add_argument("--events", type=int, default=10_000, help=f"in all; each store gets {EVENTS_PER_STORE}")
    parser.add_argument("--writers", type=int, default=3, help="how many run at once")
    parser.add_argument("--configs", type=int, default=1_000, help="in the sweep")
    parser.add_argument("--agents", type=int, default=32, help="how many work on the sweep at once")
    parser.add_argument("--only", choices=("sweep", "writers"), help="default: both parts")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--server",
        default=os.environ.get("RESULTSTORE_TEST_POSTGRES"),
        help="a postgresql:// URL, to make and drop databases on (default: RESULTSTORE_TEST_POSTGRES, else SQLite)",
    )
    parser.add_argument("--keep", type=Path, help="a folder for each failed store's files, events and faults")
    parser.add_argument("--no-recovery", action="store_true", help="ignore dead writers' journals, to see this fail")
    options = parser.parse_args()
    if min(options.events, options.writers, options.configs, options.agents) < 1:
        parser.error("--events, --writers, --configs and --agents must be at least 1.")
    return options


def torture_sweep(options: argparse.Namespace) -> int:
    with new_store(options.server) as (folder, location):
        played = sweep.Sweep(folder, location, options.configs, random.Random(options.seed))
        played.run(options.agents)
        report("sweep", played.faults, folder, options)
        print(f"configs {options.configs:,}; agents {options.agents:,}; trainings started {len(played.starts()):,}")
    found = Counter(fault.kind for fault in played.faults)
    print(f"kills {played.kills.total():,}: " + ", ".join(f"{how} {n:,}" for how, n in played.kills.most_common()))
    print(f"faults {found.total():,}: " + ", ".join(f"{kind} {found[kind]:,}" for kind in sweep.KINDS), flush=True)
    return found.total()


def torture_writers(options: argparse.Namespace) -> int:
    for name, value in TUNING.items():
        set_private(name, value)
    if options.no_recovery:
        set_private("waiting_journals", lambda *_, **__: {})
    done, found, acknowledged, stores, failed = Counter(), Counter(), 0, 0, 0
    while (left := options.events - done.total()) > 0:
        played, faults = play(stores, min(EVENTS_PER_STORE, left), options)
        done.update(played.kinds)
        found.update(fault.kind for fault in faults)
        acknowledged += sum(result.acknowledged for trial in played.trials for result in trial.results)
        stores, failed = stores + 1, failed + bool(faults)
    print(f"events {done.total():,}: " + ", ".join(f"{kind.replace('_', ' ')} {n:,}" for kind, n in done.most_common()))
    print(f"results acknowledged {acknowledged:,}; stores {stores:,}, of which with faults {failed:,}")
    print(f"faults {found.total():,}: " + ", ".join(f"{kind} {found[kind]:,}" for kind in KINDS))
    return found.total()


def main() -> None:
    options = arguments()
    warnings.simplefilter("ignore", ResultStoreWarning)
    warm_up(options.server)
    parts = {"sweep": torture_sweep, "writers": torture_writers}  # The sweep first, as the writers change settings.
    sys.exit(bool(sum(part(options) for name, part in parts.items() if options.only in (None, name))))


if __name__ == "__main__":
    main()
