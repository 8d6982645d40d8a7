"""How long whole processes take, against one that only imports SQLAlchemy's ORM. Answers are checked."""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from figures import duration, median_times, verdict
from scale import KEY, generate
from tabulate import tabulate

ROUNDS, TRIALS, RESULTS = 15, 20, 1000
PROGRAM = str(Path(sys.executable).with_name("resultstore"))
TAB = {"_RESULTSTORE_COMPLETE": "complete_bash", "COMP_WORDS": "resultstore sta", "COMP_CWORD": "1"}
ONE_RESULT = """
import sys
from resultstore import SQLLogger

with SQLLogger({"lr": 0.1}, store=sys.argv[1]) as logger:
    logger.on_result({"loss": 0.5})
print("logged")
"""


def process(command, expected, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RESULTSTORE_", "PYTHOND"))}

    def run():
        words = command() if callable(command) else command
        printed = subprocess.run(words, env=inherited | variables, capture_output=True, text=True, check=True).stdout
        assert expected in printed, printed

    return run


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        generate(Path("results.db"), TRIALS, RESULTS)
        new_stores = (f"new{number}.db" for number in itertools.count())
        ranked = [KEY, "--mode", "max"]
        jobs = {
            "--help": (process([PROGRAM, "--help"], "Rank and compare"), 0.7),
            "a Tab on a command's name": (process([PROGRAM], "status", **TAB), 0.7),
            "status": (process([PROGRAM, "status"], f"{TRIALS} TERMINATED"), 1.8),
            "best": (process([PROGRAM, "best", *ranked], "t7"), 1.8),
            "top": (process([PROGRAM, "top", *ranked], "t7"), 1.8),
            "trials": (process([PROGRAM, "trials"], f"t{TRIALS - 1}"), 1.8),
            "sql": (process([PROGRAM, "sql", "SELECT count(*) FROM trials"], str(TRIALS)), 1.8),
            "log one result, to a new store": (
                process(lambda: [sys.executable, "-c", ONE_RESULT, next(new_stores)], "logged"),
                1.7,
            ),
            "the same, to one that exists": (process([sys.executable, "-c", ONE_RESULT, "new0.db"], "logged"), 1.7),
        }
        calls = [process([sys.executable, "-c", "import sqlalchemy.orm"], ""), *(call for call, _ in jobs.values())]
        median_times(calls, 1)  # Python compiles each module once.
        orm, *took = median_times(calls, ROUNDS)
    rows = [
        [name, duration(seconds), f"{seconds / orm:.2f}× (≤ {most}): {verdict(seconds / orm <= most)}"]
        for (name, (_, most)), seconds in zip(jobs.items(), took, strict=True)
    ]
    print(tabulate(rows, ["process", "time", f"against the ORM's {duration(orm)}"], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
