"""A training that logs. It notes its start and finish in the ledger, which knows nothing of the store."""

import os
import sys
import time
from collections.abc import Callable

STEPS = 10


def note(what: str, n: int, pid: int, worker: int) -> None:
    with open("ledger", "a") as ledger:
        ledger.write(f"{what} {n} {pid} {worker}\n")


def train(n: int, log: Callable[[dict[str, int]], object]) -> None:
    who = os.getpid(), int(os.environ["WORKER"])
    note("start-logging", n, *who)
    for step in range(STEPS):
        log({"value": n * STEPS + step, "writer": os.getpid()})
        time.sleep(0.04 * (n % 4))
    note("finish", n, *who)


if __name__ == "__main__":
    if int(sys.argv[1]) % 20:
        from resultstore import SQLLogger

        with SQLLogger() as logger:
            train(int(sys.argv[1]), logger.on_result)
    else:
        import wandb

        wandb.init()
        train(wandb.config.n, wandb.log)
