"""What a claim costs as the queue grows, and how quickly 16 workers get trials, against Optuna's own SQLite storage."""

import multiprocessing
import statistics
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import optuna
from figures import duration, verdict
from tabulate import tabulate

from resultstore import Store

FEW, MANY, CLAIMS = 100, 100_000, 50
WORKERS, TRIALS, ROUNDS = 16, 1000, 3


def queued(path, count):
    store = Store.create(path)
    store.add_sweep({"method": "grid", "parameters": {"n": {"min": 1, "max": count}}}, "sweep")
    return store


def claim_rows(folder):
    began = time.perf_counter()
    stores = [queued(folder / f"{count}.db", count) for count in (FEW, MANY)]
    queueing = (time.perf_counter() - began) / (FEW + MANY)
    took = [[], []]
    for _ in range(CLAIMS):
        for store, times in zip(stores, took, strict=True):
            began = time.perf_counter()
            log = store.claim("sweep")
            times.append(time.perf_counter() - began)
            log.close()
    few, many = map(statistics.median, took)
    return [
        ["queueing a trial", duration(queueing), ""],
        [f"a claim among {FEW:,}", duration(few), ""],
        [f"a claim among {MANY:,}", duration(many), f"{many / few:.2f}× (≤ 2): {verdict(many <= 2 * few)}"],
    ]


def our_worker(path, start):
    with Store(path) as store:
        start.wait()
        while log := store.claim("sweep"):
            with log:
                log.log({"value": log.config["n"]})


def optuna_worker(path, start, count):
    study = optuna.load_study(study_name="sweep", storage=storage(path), sampler=optuna.samplers.RandomSampler())
    start.wait()
    for _ in range(count):
        # On SQLite it gives some trials to two workers, and the second then fails. Those count for it too.
        with suppress(ValueError, optuna.exceptions.UpdateFinishedTrialError):
            trial = study.ask()
            study.tell(trial, trial.suggest_int("n", 1, TRIALS))


def storage(path):
    return optuna.storages.RDBStorage(f"sqlite:///{path}", engine_kwargs={"connect_args": {"timeout": 600}})


def rate(work, path, shares):
    """Trials a second, each handed out, given one result and ended."""
    context = multiprocessing.get_context("fork")
    start = context.Barrier(WORKERS + 1)
    workers = [context.Process(target=work, args=(path, start, *share)) for share in shares]
    for worker in workers:
        worker.start()
    start.wait()
    began = time.perf_counter()
    for worker in workers:
        worker.join()
    assert not any(worker.exitcode for worker in workers)
    return TRIALS / (time.perf_counter() - began)


def our_rate(path):
    queued(path, TRIALS).close()
    found = rate(our_worker, path, [()] * WORKERS)
    with Store(path) as store:
        assert sorted(store.trials()["value"]) == list(range(1, TRIALS + 1)) and len(store.attempts()) == TRIALS
    return found


def optuna_rate(path, enqueued=True):
    study = optuna.create_study(study_name="sweep", storage=storage(path))
    for n in range(1, TRIALS + 1) if enqueued else ():
        study.enqueue_trial({"n": n})
    return rate(optuna_worker, path, [(len(range(worker, TRIALS, WORKERS)),) for worker in range(WORKERS)])


def rate_rows(folder):
    rates = our_rate, optuna_rate, partial(optuna_rate, enqueued=False)
    rounds = [[one(folder / f"{round}-{n}.db") for n, one in enumerate(rates)] for round in range(ROUNDS)]
    ours, theirs, unqueued = map(statistics.median, zip(*rounds, strict=True))
    return [
        [f"{WORKERS} workers", f"{ours:.3g} trials/s", f"{ours / theirs:.1f}× (≥ 3): {verdict(ours >= 3 * theirs)}"],
        ["Optuna, from its queue", f"{theirs:.3g} trials/s", ""],
        ["Optuna, drawing at random", f"{unqueued:.3g} trials/s", f"{ours / unqueued:.1f}×"],
    ]


def main():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        print(tabulate([*rate_rows(Path(folder)), *claim_rows(Path(folder))], ["sweeps", "figure", "target"]))


if __name__ == "__main__":
    main()
