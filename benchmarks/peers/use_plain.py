"""Plain files: a JSON line and a CSV row for each result, flushed."""

import csv
import json
from pathlib import Path

from workloads import flattened


class Run:
    def __init__(self, name, config):
        Path(name).mkdir()
        Path(name, "params.json").write_text(json.dumps(config))
        self.lines = Path(name, "result.json").open("w")  # noqa: SIM115
        self.table = Path(name, "progress.csv").open("w", newline="")  # noqa: SIM115
        self.rows = None

    def log(self, result, step):
        self.lines.write(json.dumps(result) + "\n")
        self.lines.flush()
        flat = flattened(result) if "config" in result else result
        if self.rows is None:
            self.rows = csv.DictWriter(self.table, list(flat))
            self.rows.writeheader()
        self.rows.writerow(flat)
        self.table.flush()

    def close(self):
        self.lines.close()
        self.table.close()


class QuickRun(Run):
    """For data that is only to be read: the same CSV file, without the JSON or the flushing."""

    def log(self, result, step):
        if self.rows is None:
            self.rows = csv.writer(self.table)
            self.rows.writerow(result)
        self.rows.writerow(result.values())


class Reader:
    def __init__(self):
        import pandas

        self.pd = pandas

    def curve(self, name):
        return self.pd.read_csv(Path(name, "progress.csv"))

    def best(self, key):
        return max(self.names(), key=lambda name: self.curve(name)[key].iloc[-1])

    def table(self):
        def row(name):
            return {"trial": name, **json.loads(Path(name, "params.json").read_text()), **self.curve(name).iloc[-1]}

        return self.pd.DataFrame(map(row, self.names()))

    def history(self):
        return self.pd.concat({name: self.curve(name) for name in self.names()})

    def thinned(self, name, key, points):
        frame = self.pd.read_csv(Path(name, "progress.csv"), usecols=[key])
        bins = frame[key].to_numpy().reshape(points // 2, -1)
        starts = frame.index[:: bins.shape[1]]
        return frame.loc[(starts + bins.argmin(1)).union(starts + bins.argmax(1))]

    def one_key(self, key):
        paths = {name: Path(name, "progress.csv") for name in self.names()}
        return self.pd.concat({name: self.pd.read_csv(path, usecols=[key]) for name, path in paths.items()})

    def names(self):
        return [path.parent.name for path in Path().glob("*/progress.csv")]
