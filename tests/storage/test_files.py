"""Files of any size are kept with every guarantee of a number, and a reference knows its file again."""

import hashlib
import os
import pickle
import shutil
import sqlite3
import tracemalloc
import warnings
import zipfile
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from resultstore import File, FileChangedError, InvalidValueError, SQLLogger, Store
from resultstore.core import filecopies
from resultstore.db.location import locate
from resultstore.errors import ResultStoreWarning
from resultstore.integrations import wandb
from tests.support import cli, run_forked

LARGE = 33 * 2**20

pytestmark = pytest.mark.filterwarnings("ignore:.*Files of over 32 MiB are kept")


def weights(mark, path="model.pt", size=LARGE):
    """Writes a file that differs from others of its size in one place, and returns its SHA-256."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.truncate(size), file.seek(size // 3), file.write(mark.encode())
    return digest(path)


def digest(path):
    with open(path, "rb") as file:
        return filecopies.digest_of(file)[1]


def model_of(store, trial):
    return digest(store.trial(trial).last_result["model"].save("back.pt"))


def kept(store):
    return sorted(path.name for path in store.files_folder.glob("*"))


def waiting(url):
    return [path.name for folder in locate(url).journal_folders for path in folder.glob("*")]


@pytest.fixture
def two(log):
    """Two runs save their own model under one name."""
    digests = {}
    for name in "ab":
        digests[name] = weights(name)
        model = File("model.pt", copy=True)
        os.remove("model.pt")
        log(name, [{"loss": 1, "model": model}], {"name": name})
    return digests


def test_each_run_gets_its_own_bytes_back(two, store, url):
    assert {name: model_of(store, name) for name in two} == two
    assert (kept(store), waiting(url), store.check()) == (sorted(two.values()), [], [])
    model = store.trial("a").last_result["model"]
    assert (model.size, digest(model.load()), digest(pickle.loads(pickle.dumps(model)).load())) == (
        LARGE,
        *[two["a"]] * 2,
    )
    assert hashlib.sha256(store.read_attachment(two["b"])).hexdigest() == two["b"]


def test_kept_files_travel_in_backups_and_merges_and_go_with_their_last_trial(two, store, new_url):
    with Store(store.backup("whole.db")) as whole, Store(store.backup("some.db", where={"trial": "b"})) as some:
        assert (kept(whole), kept(some)) == (sorted(two.values()), [two["b"]])
        assert model_of(Store(["whole.db", "some.db"]), "a") == two["a"]
    with Store.create(new_url()) as other:
        other.merge(store)
        store.add_result("b", {"best": store.trial("a").last_result["model"]})
        store.delete(["a"])
        assert kept(store) == sorted(two.values())
        store.delete(["b"])
        assert (kept(store), model_of(other, "a"), other.check()) == ([], two["a"], [])


def test_damaged_or_missing_copy_raises_and_is_listed(two, store, url):
    (store.files_folder / two["a"]).unlink()
    weights("rot", store.files_folder / two["b"])
    for name, change in {"a": "has gone", "b": "has changed"}.items():
        with pytest.raises(FileChangedError, match=change):
            model_of(store, name)
        assert [line for line in store.check() if f"Trial {name!r}" in line and change in line]
    assert not os.path.exists("back.pt")
    done = cli("files", "a", "-o", "out", "--store", url)
    assert (done.returncode, "Not saved: model." in done.stderr) == (1, True)
    with pytest.warns(ResultStoreWarning, match="missing"):
        store.backup("rest.db")


@pytest.mark.posix
@pytest.mark.parametrize("offline", [False, True])
def test_kept_file_outlives_a_kill_and_travels_with_its_journal(url, new_url, offline):
    sha256 = weights("a")
    script = f"""
        from resultstore import File
        log = SQLLogger(store=sys.argv[1], trial="a", offline={offline})
        log.on_result({{"model": File("model.pt", copy=True)}})
        unlogged = File("model.pt", copy=True)
        os.remove("model.pt"), os.kill(os.getpid(), 9)
    """
    assert run_forked(script, url).returncode == -9
    if offline:
        shutil.move(locate(url).journal_folders[0], locate(url := new_url()).journal_folders[0])
        assert Store.sync(url).problems == []
    with Store(url) as store:
        assert (model_of(store, "a"), kept(store), waiting(url), store.check()) == (sha256, [sha256], [], [])


@pytest.mark.sqlite_only
def test_file_waits_while_the_store_is_locked_or_its_folder_fails(url, store, logger):
    sha256, log = weights("a"), logger()
    store.files_folder.write_text("in the way")
    with closing(sqlite3.connect(url)) as other:
        other.execute("BEGIN IMMEDIATE")
        log.on_result({"model": File("model.pt", copy=True)})
    with pytest.warns(ResultStoreWarning, match="is safe in"):
        log.close()
        assert model_of(store, "a") == sha256
    store.files_folder.unlink()
    assert (Store.sync(url).problems, kept(store), waiting(url)) == ([], [sha256], [])


def test_full_disk_leaves_a_reference_and_the_training_goes_on(logger, store, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    weights("a")
    monkeypatch.setattr(filecopies, "copy", full)
    with logger() as log, pytest.warns(ResultStoreWarning, match="only its path"):
        log.on_result({"model": File("model.pt", copy=True)})
    assert store.trial("a").last_result["model"].load() == Path("model.pt").resolve()


def test_large_folder_is_kept_as_a_zip(log, store):
    sha256 = weights("a", "model/sub/w.bin")
    log("a", [{"model": File("model", copy=True)}])
    with store.trial("a").last_result["model"].open() as file, zipfile.ZipFile(file) as archive:
        assert digest(archive.extract("sub/w.bin")) == sha256


def test_logging_and_every_way_of_reading_back_hold_little_of_a_file_in_memory(logger, store, url):
    sha256, log = weights("a", size=3 * LARGE), logger()
    with store.ui(0) as dashboard, httpx.Client(trust_env=False) as client:
        cli("files", "a", "--store", url), client.get(dashboard.url)
        tracemalloc.start()
        try:
            log.on_result({"model": File("model.pt", copy=True)}), log.close()
            assert model_of(store, "a") == digest(store.save_attachment(sha256, "saved.pt")) == sha256
            for _ in range(2):
                assert cli("files", "a", "--store", url, "-o", "out").returncode == 0
            address, fetched = dashboard.url.replace("?", f"api/v1/content?sha256={sha256}&"), hashlib.sha256()
            with client.stream("GET", address) as answer:
                for block in answer.iter_bytes():
                    fetched.update(block)
            assert tracemalloc.get_traced_memory()[1] < LARGE / 2
        finally:
            tracemalloc.stop()
        assert client.get(address, headers={"range": f"bytes={LARGE}-{LARGE}"}).content == b"a"
    assert [fetched.hexdigest(), *map(digest, Path("out").iterdir())] == [sha256, sha256]


@pytest.mark.parametrize("size", [100, LARGE])
@pytest.mark.parametrize("logged", ["model/w.pt", "model"])
def test_reference_raises_once_its_file_has_changed_or_gone(logger, store, new_url, size, logged):
    weights("a", "model/w.pt", size)
    with logger() as log:
        log.on_result({"x": 1, "alone": File(logged, copy=False), "listed": [File(logged, copy=False)]})
        log.recorder.attach("checkpoint", File(logged, copy=False), 1)
    with Store.create(new_url()) as other:
        other.merge(store)
        results = [one.best("x", "max").result for one in (store, other)]
    references = [one for result in results for one in (result["alone"], *result["listed"], result["checkpoint"])]
    assert ({one.load() for one in references}, store.check()) == ({Path(logged).resolve()}, [])
    for change, make in {
        "has changed": lambda: weights("b", "model/w.pt", size),
        "has gone": lambda: shutil.rmtree("model"),
    }.items():
        make()
        for one in references:
            for read in (one.read, one.load, one.open, lambda one=one: one.save("copy")):
                with pytest.raises(FileChangedError, match=change):
                    read()
        assert [change in line for line in store.check()] == [True]


def test_small_reference_is_known_by_its_bytes_whatever_its_time(log, store):
    weights("a", size=100)
    log("a", [{"model": File("model.pt", copy=False)}])
    os.utime("model.pt", (0, 0))
    assert (model_of(store, "a"), store.check()) == (digest("model.pt"), [])


@pytest.fixture
def init(url, monkeypatch):
    monkeypatch.setenv("RESULTSTORE_URL", url)
    yield wandb.init
    wandb.finish()


def saved(store, trial="a"):
    return [tuple(row) for row in store.attachments(trial).query("kind == 'file'")[["key", "sha256"]].values]


def test_wandb_keeps_large_files_and_each_file_of_a_folder(init, store):
    expected = {}
    for name in "ab":
        with init(project="p", name=name, id=name) as run:
            model, config = weights(name, "out/model.pt"), weights(name, "out/sub/config.json", 10)
            run.save("out/model.pt"), run.log_model("out/model.pt", "m"), run.log_model("out", "whole")
            (artifact := wandb.Artifact("named", "model")).add_dir("out", name="in")
            shutil.rmtree("out")
            run.log_artifact(artifact)
        keys = ["files/out/model.pt", "artifacts/m/model.pt", "artifacts/whole/model.pt", "artifacts/named/in/model.pt"]
        small = ["artifacts/whole/sub/config.json", "artifacts/named/in/sub/config.json"]
        expected[name] = dict.fromkeys(keys, model) | dict.fromkeys(small, config)
    assert {name: dict(saved(store, name)) for name in "ab"} == expected
    with wandb.restore("out/model.pt", "p/a", root="back") as file:
        assert digest(file.name) == expected["a"]["files/out/model.pt"]


def test_files_of_one_name_get_keys_of_their_own(init, store):
    paths = ["out/best/model.pt", "out/last/model.pt", "other/last/model.pt"]
    digests = [weights(path, path, 100) for path in paths]
    with init(name="a") as run:
        artifact = wandb.Artifact("m", "model")
        for path in paths:
            run.save(os.path.abspath(path)), artifact.add_file(path)
        run.log_artifact(artifact)
    keys = ["files/best/model.pt", "files/last/model.pt", "files/other/last/model.pt"]
    keys += ["artifacts/m/model.pt", "artifacts/m/last/model.pt", "artifacts/m/other/last/model.pt"]
    assert saved(store) == list(zip(keys, digests * 2, strict=True))


@pytest.mark.parametrize("size", [100, LARGE])
def test_file_that_is_saved_again_is_safe_at_once_and_its_old_versions_fill_no_disk(init, store, size):
    with init(name="a") as run:
        digests = []
        for epoch in range(4):
            digests.append(weights(str(epoch), size=size))
            run.save("model.pt"), run._logger.flush()
            assert [sha256 for _, sha256 in saved(store)] == list(dict.fromkeys([digests[0], digests[-1]]))
    assert sorted([*kept(store), *store.sql("SELECT sha256 FROM contents")["sha256"]]) == sorted(digests[::3])


@pytest.mark.postgres_only
def test_server_store_names_its_folder_and_says_so_when_it_takes_the_default(store, url, log, monkeypatch):
    with pytest.warns(ResultStoreWarning, match="files-folder"):
        first = weights("a")
        log("a", [{"model": File("model.pt", copy=True)}])
    assert cli("files-folder", "shared", "--store", url).stdout == f"{Path('shared').resolve()}\n"
    monkeypatch.setenv("RESULTSTORE_JOURNAL_DIR", "another-node")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        second = weights("b")
        log("b", [{"model": File("model.pt", copy=True)}])
    assert (sorted(os.listdir("shared")), model_of(store, "a")) == (sorted([first, second]), first)


@pytest.mark.sqlite_only
def test_file_store_has_its_folder_beside_it(store, url):
    assert store.files_folder == Path(f"{url}.files")
    with pytest.raises(InvalidValueError, match="link"):
        store.move_files("elsewhere")
    SQLLogger(store=url).close()
    assert not store.files_folder.exists()
