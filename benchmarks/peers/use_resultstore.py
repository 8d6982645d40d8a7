"""resultstore."""

from resultstore import SQLLogger


class Run:
    def __init__(self, name, config):
        logger = SQLLogger(config, trial=name, offline=name.startswith("offline"))
        self.log, self.close = logger.on_result, logger.close


class Reader:
    def __init__(self):
        from resultstore import Store

        self.open = Store

    def curve(self, name):
        with self.open() as store:
            return store.progress(name)

    def best(self, key):
        with self.open() as store:
            return store.best(key, "max").trial

    def table(self):
        with self.open() as store:
            return store.trials()

    def history(self):
        with self.open() as store:
            return store.progress()

    def thinned(self, name, key, points):
        with self.open() as store:
            return store.progress(name, metrics=key, max_points=points)

    def one_key(self, key):
        with self.open() as store:
            return store.progress(metrics=key)
