"""What lies around a store is as private as the store, and as shared."""

import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path

import pytest

from resultstore import File, SQLLogger, Store
from tests.support import run_python

pytestmark = pytest.mark.posix

LAB, FIRST, SECOND = 61000, 61001, 61002


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def open_to_others(*folders):
    paths = [path for folder in folders for path in Path(folder).iterdir()]
    return sorted(path.name for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077)


def test_journals_files_and_copies_of_a_private_store_are_private():
    Store.create("lab/results.db").close()
    for path in Path("lab").iterdir():
        path.chmod(0o600)
    with open("model.pt", "wb") as file:
        file.truncate(33 * 2**20)
    with SQLLogger(store="lab") as log, SQLLogger(store="lab", offline=True) as offline:
        for one in (log, offline):
            one.on_result({"x": 1, "model": File("model.pt", copy=True)}), one.flush()
        assert len(os.listdir("lab/results.db.pending")) >= 4
        assert open_to_others("lab", "lab/results.db.pending", "lab/results.db.files") == []
    Store.sync("lab")
    with Store("lab") as store:
        store.backup("out/whole.db"), store.backup("out/some.db", experiment="default")
        store.report("out/report.html"), store.export("out/progress.csv"), store.export("out/tune", format="tune")
    assert len(os.listdir("out")) == 7 and open_to_others("out", "out/whole.db.files") == []


@pytest.mark.postgres_only
def test_journal_and_backup_of_a_server_are_private(logger, store):
    logger(offline=True).on_result({"x": 1})
    (folder,) = Path(os.environ["RESULTSTORE_JOURNAL_DIR"]).iterdir()
    Store.sync(store._open.database.location)
    with pytest.warns(UserWarning, match="Journals in"):
        store.backup("out/whole.db")
    assert open_to_others(folder.parent, folder, "out") == []


# The interpreter may lie where only root can read, so all is imported before the process becomes another user.
AS_A_USER = """
    import tempfile, warnings
    from resultstore import File, Store
    warnings.simplefilter("error")
    lab, user, group, umask, ending = sys.argv[1], *map(int, sys.argv[2:5]), sys.argv[5]

    def train(store, folder):
        with open(f"{folder}/{user}.pt", "wb") as file:
            file.write(b"%d" % user), file.truncate(33 * 2**20)
        log = SQLLogger(store=store, trial=f"{user} {ending}")
        log.on_result({"user": user, "model": File(file.name, copy=True)})
        return log

    with tempfile.TemporaryDirectory() as rehearsal:
        train(rehearsal, rehearsal).close()
    os.setgroups([group]), os.setgid(user), os.setuid(user), os.umask(umask), os.chdir(lab)
    log = train(lab, lab)
    os.kill(os.getpid(), 9) if ending.startswith("killed") else log.close()
"""


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="only root can become two other users")
@pytest.mark.slow
def test_two_users_log_to_one_store_and_recover_each_others_journals():
    lab = Path(tempfile.mkdtemp())
    try:
        os.chown(lab, 0, LAB), lab.chmod(0o2770)
        turns = [(FIRST, 0o002, "killed"), (SECOND, 0o002, "ends"), (SECOND, 0o077, "killed"), (FIRST, 0o022, "ends")]
        for user, umask, ending in turns:
            done = run_python(AS_A_USER, lab, user, LAB, umask, ending)
            assert (done.returncode, done.stderr) == (-9 if ending == "killed" else 0, "")
            assert bool(os.listdir(lab / "results.db.pending")) == (ending == "killed")
        with Store(lab) as store:
            found = store.trials()
            assert found["user"].tolist() == [FIRST, SECOND, SECOND, FIRST]
            assert found["status"].tolist() == ["CRASHED", "TERMINATED"] * 2
            assert store.check() == []
    finally:
        shutil.rmtree(lab)
