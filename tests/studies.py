"""Fill a store with a study quickly, through the events that a logger would send."""

import itertools

from resultstore.ingest.applier import Applier
from resultstore.ingest.bulk import apply_stream
from resultstore.journal import events

AXES = {"by": "method", "across": "task", "over": "seed"}
_numbers = itertools.count()


def trial(method, task, seed, results, status="TERMINATED", experiment="exp", **more):
    """`results` is a list of dicts, or one score."""
    results = results if isinstance(results, list) else [{"score": float(results)}]
    return experiment, {"method": method, "task": task, "seed": seed, **more}, results, status


def fill(store, trials):
    def stream():
        for experiment, config, results, status in trials:
            attempt, at = events.new_attempt_id(), events.now()
            name = f"{config['method']}-{config['task']}-{config['seed']}-{next(_numbers)}"
            yield attempt, 1, events.Started(at, experiment, name, config)
            for step, result in enumerate(results, 1):
                yield attempt, step + 1, events.Result(at, step, result)
            yield attempt, len(results) + 2, events.Ended(at, status)

    list(apply_stream(Applier(store._open.database), stream(), 60))


def compared(store, scores, mode="max", **options):
    """Of {method: {task: [each seed's score]}}."""
    cells = [(method, task, own) for method, tasks in scores.items() for task, own in tasks.items()]
    fill(store, [trial(method, task, seed, score) for method, task, own in cells for seed, score in enumerate(own)])
    return store.compare("score", mode, **AXES, **options)
