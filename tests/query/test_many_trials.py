"""A few trials settle most questions about many. What only the others show must still be found."""

from resultstore.query import selection
from resultstore.query.metric_keys import numeric_keys


def test_keys_that_only_a_late_trial_has_or_varies_are_found(log, store, monkeypatch):
    for number in range(7):
        is_last = number == 6
        config = {"same": 1, "late": is_last, "seed": number} | ({} if is_last else {"dropped": "x"})
        log(f"t{number}", [{"loss": 0.5, "note": "x"} | ({"rare": 1} if is_last else {})], config)
    log("gone", [{"old": 1.0}], config)
    store.delete("gone")
    monkeypatch.setattr(selection, "_MANY_TRIALS", 4)
    monkeypatch.setattr(selection, "_SAMPLE", 2)
    assert list(store.trial("t0").evaluated_params) == ["late", "seed", "dropped"]
    assert list(store.progress())[5:] == ["loss", "note", "rare"]
    with store.snapshot() as now:
        assert (now.select().sample().trial_ids, numeric_keys(now.select())) == ([1, 3], ["loss", "rare"])
