"""A fork starts with its ancestors' results as they were, and is picked by its own."""

import pytest

from resultstore import InvalidTypeError, InvalidValueError, NotFoundError, SQLLogger, Store
from tests.support import drawn


def curve(store, trial, **options):
    return store.progress(trial, metrics="x", **options)[["step", "x"]].values.tolist()


def xs(*values):
    return [{"x": value, "y": 0.5} for value in values]


@pytest.fixture
def family(log, store):
    log("a", xs(1, 2, 3, 4))
    log("b", xs(30, 40), fork_from=("a", 2))
    log("c", xs(400), fork_from=("b", 3))
    return store


def test_fork_goes_on_from_its_step_and_inherits_only_on_request(family):
    assert curve(family, "c") == [[4, 400]]
    assert curve(family, "c", inherited=True) == [[1, 1], [2, 2], [3, 30], [4, 400]]
    whole = family.progress(inherited=True)
    assert whole.groupby("trial")["attempt"].apply(list).to_dict() == {
        "a": [1] * 4,
        "b": [0, 0, 1, 1],
        "c": [0, 0, 0, 1],
    }
    assert drawn(family, "c", "x") == [[1, 1], [2, 2], [3, 30], [4, 400]]
    assert family.best("x", "min", scope="all", where="parent == 'a'").value == 30


def test_trials_name_their_parent_and_step(family):
    expected = [["b", "a", 2], ["c", "b", 3]]
    assert family.trials(where="fork_step > 0")[["trial", "parent", "fork_step"]].values.tolist() == expected
    assert (
        family.sql("SELECT trial, parent, fork_step FROM trials WHERE fork_step > 0 ORDER BY 1").values.tolist()
        == expected
    )
    assert (family.trial("b").parent, family.trial("b").fork_step, family.trial("a").parent) == ("a", 2, None)


def test_what_befalls_the_parent_later_does_not_reach_the_fork(family, log, new_url, url):
    before = family.progress("b", inherited=True)
    family.add_result("a", {"x": 7}, 1)
    assert family.progress("b", inherited=True).equals(before)
    log("a", xs(9, 9), resume_from=1)
    family.rename("a", "first")
    family.move("first", "elsewhere")
    assert family.progress("b", inherited=True).equals(before)
    assert (curve(family, "first"), family.trial("b").parent) == ([[1, 7], [2, 9], [3, 9]], "first")
    with Store.create(new_url()) as other:
        other.merge(url)
        assert other.progress("b", inherited=True).equals(before)


def test_parent_is_deleted_only_with_its_forks(family):
    with pytest.raises(InvalidValueError, match=r"'c' is a fork of 'b'.*nothing was deleted"):
        family.delete(["a", "b"])
    assert family.delete(["b", "c"]) == 2
    assert family.delete("a") == 1


def test_unknown_parent_raises_and_leaves_no_trace(family, logger):
    with pytest.raises(NotFoundError, match="no trial 'z' to fork from"):
        logger("d", fork_from=("z", 1))
    with pytest.raises(InvalidTypeError, match="name and a step"):
        logger("d", fork_from="a")
    assert family.trials()["trial"].tolist() == ["a", "b", "c"]


def test_fork_that_is_run_again_is_another_fork_and_one_that_restarts_goes_on(family, logger, log):
    again = logger("b", fork_from=("a", 2))
    again.on_result({"x": 5, "y": 0}), again.on_result({"x": 6, "y": 0}), again.close("INTERRUPTED")
    log("b", xs(7), fork_from=("a", 2))
    assert (again.trial, curve(family, "b-2", inherited=True)) == ("b-2", [[1, 1], [2, 2], [3, 7]])
    assert log("a", xs(8), fork_from=("a", 1)).trial == "a-2"
    assert (len(curve(family, "a")), curve(family, "a-2", inherited=True)) == (4, [[1, 1], [2, 8]])


def test_offline_fork_finds_a_parent_that_arrives_after_it(store, url, new_url):
    with SQLLogger(store=(elsewhere := new_url()), trial="a") as parent:
        parent.on_result({"x": 1})
    with SQLLogger(store=url, trial="b", fork_from=("a", 1), offline=True) as fork:
        fork.on_result({"x": 2})
    Store.sync(url)
    assert (store.trial("b").parent, curve(store, "b", inherited=True)) == ("a", [[2, 2]])
    store.merge(elsewhere)
    assert curve(store, "b", inherited=True) == [[1, 1], [2, 2]]
