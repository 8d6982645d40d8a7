"""Trackio. Picks and the table of trials are hand-written SQL, as it has no call for them."""

import json
import sqlite3
from contextlib import closing

import trackio
from trackio.sqlite_storage import SQLiteStorage

BOTH = "metrics JOIN configs USING (run_name)"
LAST_ROWS = "SELECT max(id) FROM metrics GROUP BY run_name"


class Run:
    def __init__(self, name, config):
        run = trackio.init(project="bench", name=name, config=config)
        self.log, self.close = run.log, trackio.finish


def fill(name, config, results):
    SQLiteStorage.bulk_log("bench", name, results, steps=list(range(1, len(results) + 1)), config=config)


class Reader:
    def __init__(self):
        import pandas

        self.pd = pandas

    def curve(self, name):
        return self.pd.DataFrame(SQLiteStorage.get_logs("bench", name))

    def best(self, key):
        value = f"json_extract(CAST(metrics AS TEXT), '$.{key}')"
        return self.query(f"SELECT run_name FROM metrics WHERE id IN ({LAST_ROWS}) ORDER BY {value} DESC LIMIT 1")[0][0]

    def table(self):
        rows = self.query(f"SELECT run_name, config, metrics FROM {BOTH} WHERE metrics.id IN ({LAST_ROWS})")
        return self.pd.DataFrame(
            [{"trial": name, **json.loads(config), **json.loads(last)} for name, config, last in rows]
        )

    def history(self):
        return self.pd.concat({name: self.curve(name) for name in SQLiteStorage.get_runs("bench")})

    def query(self, sql):
        with closing(sqlite3.connect(SQLiteStorage.get_project_db_path("bench"))) as conn:
            return conn.execute(sql).fetchall()
