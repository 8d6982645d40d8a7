"""tensorboardX, read back with TensorBoard's own reader. It keeps only numbers, as 32-bit floats."""

from pathlib import Path

from tensorboardX import SummaryWriter
from workloads import numbers_of


class Run:
    def __init__(self, name, config):
        self.writer = SummaryWriter(name)
        self.close = self.writer.close

    def log(self, result, step):
        for key, value in numbers_of(result).items():
            self.writer.add_scalar(key, value, step)


class Reader:
    def __init__(self):
        import pandas
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        self.pd, self.accumulator = pandas, EventAccumulator

    def curve(self, name):
        events = self.accumulator(name, size_guidance={"scalars": 0}).Reload()
        return self.pd.DataFrame(
            {tag: {e.step: e.value for e in events.Scalars(tag)} for tag in events.Tags()["scalars"]}
        )

    def best(self, key):
        return self.table()[key].idxmax()

    def table(self):
        return self.history().groupby(level=0).last()

    def history(self):
        return self.pd.concat({path.name: self.curve(path.name) for path in Path().iterdir()})
