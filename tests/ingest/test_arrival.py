"""The same launches leave the same trials, whether they arrive live, by `sync` in any order, or by merges."""

import itertools
import random
import shutil
from pathlib import Path

import pytest

from resultstore import File, SQLLogger, Store
from resultstore.db.location import locate
from resultstore.journal.waiting_journals import waiting_journals
from tests.support import examples

pytestmark = pytest.mark.filterwarnings("ignore:Trial .* (did not finish|as often as)")


def launch(seed, url, offline=False, between=lambda: None):
    """A training, a restart or an evaluation, with all that an attempt can own."""
    rng = random.Random(seed)
    options = rng.choice([{}] * 5 + [{"resume_from": rng.randint(0, 3)}, {"if_exists": "append"}])
    tags = {"by": seed, seed: ""}
    log = SQLLogger({"lr": 1}, store=url, trial="a", offline=offline, system=False, tags=tags, **options)
    keys, first = rng.choice([["loss", "lr"], ["loss", "lr"], ["test"]]), rng.choice([None, 1, 2, 5])
    if rng.random() < 0.3:
        log.add_config({"by": seed})
    for offset in range(rng.randint(0, 4)):
        step, values = first and first + offset, {key: rng.random() for key in keys}
        if step and rng.random() < 0.5:
            for key, value in values.items():
                log.add_to_step({key: value}, step)
                between(log)
        else:
            Path("weights").write_text(f"{seed} {offset}")
            log.on_result(values | ({"file": File("weights", copy=True)} if rng.random() < 0.2 else {}), step)
            between(log)
        if rng.random() < 0.1:
            log.rewind(rng.randint(0, 3))
    if first and rng.random() < 0.5:
        log._join({rng.choice(["loss", "test", "best"]): rng.random()}, rng.randint(0, 3), overwrite=True, final=True)
        between(log)
    log.on_message(seed)
    if failed := rng.random() < 0.3:
        log.on_error(seed)
    log.close("ERROR" if failed else None)


def held(store):
    found = {}
    for name in store.trials()["trial"]:
        trial, rows = store.trial(name), store.progress(name, superseded=True).to_dict("records")
        keys = {key for row in rows for key in row} - {
            "experiment",
            "trial",
            "attempt",
            "step",
            "logged_at",
            "superseded",
        }
        values = [
            (row["step"], key, row[key] if isinstance(row[key], float) else row[key].read(), row["superseded"])
            for row in rows
            for key in keys
            if row[key] is not None and row[key] == row[key]
        ]
        found[name] = {
            "about": (trial.status, trial.config, trial.tags, trial.num_failures, trial.last_step),
            "values": sorted(values),
            "last": {key: value for key, value in trial.last_result.items() if key != "file"},
            "attempts": store.attempts(name).sort_values("started_at")[["role", "status"]].values.tolist(),
            "messages": store.messages(name)[["message", "step"]].astype(str).values.tolist(),
            "files": sorted(store.attachments(name)["sha256"]),
        }
    assert store.check() == []
    return found


@pytest.mark.parametrize("seed", range(examples(6)))
def test_outcome_is_the_same_however_the_launches_arrive(new_url, seed):
    rng = random.Random(seed)
    launches = [f"{seed}.{number}" for number in range(rng.randint(2, 5))]
    urls = [new_url() for _ in range(4)]
    with Store.create(urls[0]) as live, Store.create(urls[1]) as synced:
        with Store.create(urls[2]) as merged_often, Store.create(urls[3]) as merged_once:

            def merge_midway(log):
                log.flush()
                if rng.random() < 0.3:
                    merged_often.merge(urls[0])

            for one in launches:
                launch(one, urls[0], between=merge_midway)
            merged_often.merge(urls[0])
            merged_once.merge(urls[0])
            assert held(merged_once) == (expected := held(live))
            assert held(merged_often) == expected

        for one in launches:
            launch(one, urls[1], offline=True, between=lambda log: None)
        journals = [[path for _, path in parts] for parts in waiting_journals(locate(urls[1])).values()]
        for path in itertools.chain(*journals):
            shutil.move(path, path.name)
        for paths in rng.sample(journals, len(journals)):
            for path in paths:
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path.name, path)
            Store.sync(urls[1])
        assert held(synced) == expected
