"""`resultstore run` and `env`, as real processes."""

import os
import select
import shlex
import signal
import sqlite3
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from resultstore import Store
from resultstore.core import redirection
from resultstore.db.location import locate
from resultstore.launch import ends
from resultstore.launch.outcome import Outcome
from tests.launch.commands import OPEN, RESULTSTORE, git, resultstore, script, start
from tests.support import cli, rows, run_forked, wait_until

pytestmark = [pytest.mark.posix, pytest.mark.slow]


def lines(store, trial="a"):
    return store.console(trial)["line"].tolist()


@pytest.mark.sqlite_only
def test_children_in_other_folders_share_the_store_and_the_users_sitecustomize_runs(store, url):
    Path("own").mkdir()
    script("import os; os.environ['OWN'] = 'ran'", "own/sitecustomize.py")
    train = script("""
        import importlib.metadata, importlib.util, multiprocessing, os

        def work(name):
            os.makedirs(name), os.chdir(name)
            assert importlib.util.find_spec("wandb") and importlib.metadata.version("wandb") == "0.32.0"
            import wandb.sdk.lib.config_util
            from resultstore.integrations import wandb as ours
            from wandb.wandb_run import Run
            assert wandb is ours and type(wandb.init(project="theirs", name=name, dir=".")) is Run
            wandb.log({"own": os.environ["OWN"]})

        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=work, args=["b"])
            worker.start(), worker.join(), work("a")
    """)
    done = resultstore("run", "--store", url, "-e", "mine", *train, env={**os.environ, "PYTHONPATH": "own"})
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "Stored 2 trials" in done.stderr and "mine/b: TERMINATED, 1 result" in done.stderr
    assert "outside git" in done.stderr
    assert [store.trial(name, "mine").last_result for name in "ab"] == [{"own": "ran"}] * 2


def test_input_output_arguments_and_exit_code_pass_through_and_nothing_is_stored():
    train = script("import sys; print(input(), sys.argv[1:]); print('e', file=sys.stderr); sys.exit(2)")
    done = resultstore("run", *train, "--store", "-e", "--help", input="typed\n")
    assert (done.returncode, done.stdout) == (2, "typed ['--store', '-e', '--help']\n")
    assert done.stderr.startswith("e\nresultstore: Nothing was logged") and os.listdir() == ["train.py"]


@pytest.mark.parametrize(
    ("command", "status", "advice"),
    [("pythn", 127, "was not found. Check"), ("python train.py", 127, "unquoted"), ("./train.py", 126, "run python")],
)
def test_command_that_cannot_start_gets_advice(command, status, advice):
    script("")
    done = resultstore("run", command)
    assert done.returncode == status and advice in done.stderr and "Traceback" not in done.stderr


def test_start_waits_for_neither_sqlalchemy_nor_pandas():
    done = subprocess.run([sys.executable, "-X", "importtime", *RESULTSTORE[1:], "run", "true"], capture_output=True)
    assert b"resultstore.launch.process" in done.stderr
    assert not [name for name in (b"sqlalchemy", b"pandas", b"numpy") if name in done.stderr]


@pytest.mark.parametrize(
    ("end", "returned", "status", "kind"),
    [
        ("raise SystemExit(3)", 3, "ERROR", "SystemExit"),
        ("os._exit(4)", 4, "ERROR", "SystemExit"),
        ("os._exit(0)", 0, "TERMINATED", None),
        ("1 / 0", 1, "ERROR", "ZeroDivisionError"),
        ("wandb.finish(); sys.exit(5)", 5, "TERMINATED", None),
        ("os.kill(os.getpid(), signal.SIGTERM)", -15, "INTERRUPTED", None),
        ("os.kill(os.getpid(), signal.SIGKILL)", -9, "CRASHED", "SIGKILL"),
    ],
)
def test_attempt_gets_its_true_end_and_its_last_words(store, url, end, returned, status, kind):
    done = resultstore("run", "--store", url, *script(f"print('last words')\n{end}", head=OPEN))
    assert (done.returncode, store.trial("a").status) == (returned, status) and f"p/a: {status}" in done.stderr
    assert store.errors()["type"].tolist() == store.errors(group=True)["type"].tolist() == [kind] * bool(kind)
    assert rows(store) == [{"step": 0, "x": 1}] and lines(store).count("last words") == 1


def test_shells_exit_code_ends_only_the_job_that_ran_last():
    job = """
        import os, sys, wandb
        wandb.init(name=sys.argv[1])
        if sys.argv[2:]:
            os.kill(os.getpid(), int(sys.argv[2]))
    """
    python = shlex.join(script(job))
    done = resultstore("run", "sh", "-c", f"{python} fine; {python} early 9; {python} last 10; exit $?")
    with Store() as store:
        assert store.trials()["status"].tolist() == ["TERMINATED", "CRASHED", "CRASHED"]
        assert store.errors()[["trial", "type"]].values.tolist() == [["last", "SIGUSR1"]] and done.returncode == 138
        causes = store.errors(group=True)
        assert dict(zip(causes["type"], causes["trials"], strict=True)) == {"CRASHED": ["early"], "SIGUSR1": ["last"]}


@pytest.mark.parametrize(("status", "pid"), [(-9, 1), (137, 2), (1, 2)])
def test_kill_while_the_system_counted_one_for_memory_is_named(store, url, status, pid):
    opening = "log = SQLLogger(store=sys.argv[1], trial='a'); print(log.recorder.journal.attempt, end='', flush=True)"
    uid, outcome = run_forked(f"{opening}; os._exit(0)", url).stdout, Outcome(pid, status, ran_out_of_memory=True)
    outcome.hear("opened", uid, 1, store.url, list(map(str, locate(url).journal_folders)), False, 1, "p", "a", "run")
    ends.settle(outcome, url, ["python"])
    assert (store.trial("a").status, store.errors()["type"].tolist()) == ("CRASHED", ["OutOfMemory"])


def test_wrapper_passes_the_exit_code_on_and_a_shell_may_have_failed_by_itself():
    resultstore("run", "timeout", "200", *script("raise SystemExit(3)", head=OPEN))
    resultstore("run", "sh", "-c", shlex.join(script("", head=OPEN)) + "; false")
    with Store() as store:
        assert store.trials()["status"].tolist() == ["ERROR", "TERMINATED"]


@pytest.mark.sqlite_only
def test_each_job_of_a_shell_script_has_its_own_output_and_no_others_secret(store, url):
    job = """
        import os, sys, time, wandb
        name = sys.argv[1]
        wandb.init(name=name, config={"api_key": f"correct-horse-{name}"}, settings={"console": sys.argv[2]})
        print(name, wandb.config.api_key, flush=True)
        os._exit(0)
    """
    python = shlex.join(script(job))
    resultstore("run", "--store", url, "sh", "-c", f"{python} a auto; {python} b off; {python} c auto; {python} d off")
    assert store.console()[["trial", "line"]].values.tolist() == [["a", "a ***"], ["c", "c ***"]]


def test_job_with_journals_elsewhere_loses_no_result(url, monkeypatch):
    elsewhere = str(Path("elsewhere").resolve())
    resultstore("run", "--store", url, "env", f"RESULTSTORE_JOURNAL_DIR={elsewhere}", *script("os._exit(3)", head=OPEN))
    monkeypatch.setenv("RESULTSTORE_JOURNAL_DIR", elsewhere)
    with Store(url) as store:
        assert rows(store) == [{"step": 0, "x": 1}]


def test_trial_that_is_deleted_while_the_command_runs_stays_deleted(store, url):
    with start("--store", url, *script("wandb.finish(); print('done', flush=True); input()", head=OPEN)) as process:
        assert process.stdout.readline() == "done\n"
        store.delete("a"), process.communicate("\n")
    assert store.trials().empty


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signal_arrives_once_whether_sent_to_run_or_to_its_group(send, number):
    train = script(f"""
        import os, signal, sys, time
        signal.signal({number:d}, lambda *_: os.write(1, b"got it\\n"))
        print("ready", flush=True), input()
    """)
    with start(*train) as process:
        assert process.stdout.readline() == "ready\n"
        send(process.pid, number)
        assert process.stdout.readline() == "got it\n"
        assert not select.select([process.stdout], [], [], 0.5)[0]
        assert process.communicate("\n")[0] == "" and process.returncode == 0


@pytest.mark.sqlite_only
def test_training_prints_and_logs_on_when_run_is_killed(store, url):
    train = script("print('ready', flush=True); input(); print('on'); wandb.log({'x': 2}); wandb.finish()", head=OPEN)
    with start("--store", url, *train, env={**os.environ, "TMPDIR": str(Path.cwd())}) as process:
        assert process.stdout.readline() == "ready\n"
        process.kill(), process.wait()
        assert process.communicate("\n")[0] == "on\n"
    assert (store.trial("a").status, len(rows(store)), lines(store)) == ("TERMINATED", 2, ["ready", "on"])
    wait_until(lambda: not list(Path().glob("run-*")))


def test_end_waits_in_a_journal_while_the_store_is_locked():
    Store.create().close()
    with start(*script("print('ready', flush=True); input(); os._exit(3)", head=OPEN)) as process:
        assert process.stdout.readline() == "ready\n"
        lock = sqlite3.connect("results.db", isolation_level=None)
        lock.execute("BEGIN IMMEDIATE")
        assert "resultstore sync --store" in process.communicate("\n")[1] and process.returncode == 3
        lock.close()
    with Store() as store:
        assert store.trial("a").status == "ERROR" and rows(store) == [{"step": 0, "x": 1}]


@pytest.mark.sqlite_only
def test_output_of_c_and_subprocesses_is_kept_once_and_masked(store, url):
    train = script("""
        import ctypes, os, sys, tqdm, wandb
        print("before")
        wandb.init(name="a", config={"db_password": "correct-horse-7"})
        os.system("echo from a shell; echo complaint >&2")
        for _ in tqdm.trange(3, bar_format="bar {n}", mininterval=0):
            pass
        ctypes.CDLL(None).puts(b"from C")
        wandb.finish()
        print("after correct-horse-7")
    """)
    done = resultstore("run", "--store", url, *train)
    assert done.stdout == "before\nfrom a shell\nfrom C\nafter correct-horse-7\n"
    kept = store.console("a").groupby("stream")["line"].agg(list).to_dict()
    assert kept == {"stdout": ["before", "from a shell", "from C", "after ***"], "stderr": ["complaint", "bar 3"]}


def test_flood_reaches_its_reader_whole_and_a_reader_that_leaves_ends_the_command():
    run = shlex.join([*RESULTSTORE, "run"])
    counted = subprocess.run(f"{run} head -c 50000000 /dev/zero | wc -c", shell=True, capture_output=True, text=True)
    assert int(counted.stdout) == 50_000_000
    assert subprocess.run(f"{run} yes | head -1", shell=True, capture_output=True, timeout=100).stdout == b"y\n"


def test_terminal_stays_one_for_pdb_and_ctrl_c():
    import fcntl
    import termios

    train = script(
        """
        import pdb
        print(os.isatty(1), os.isatty(2), *os.get_terminal_size())
        pdb.Pdb(nosigint=True).set_trace()
        print("on"), time.sleep(200)
        """,
        head=OPEN,
    )
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 30, 99, 0, 0))
    options = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shown = bytearray()

    def wait_for(text):
        while text not in shown:
            assert select.select([ours], [], [], 60)[0], shown
            shown.extend(os.read(ours, 4096))

    with start(*train, **options, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY)) as process:
        wait_for(b"True True 99 30\r\n"), wait_for(b"(Pdb) ")
        os.write(ours, b"p 6 * 7\n"), wait_for(b"42\r\n(Pdb) ")
        os.write(ours, b"c\n"), wait_for(b"on\r\n")
        os.write(ours, b"\x03"), wait_for(b"p/a: INTERRUPTED")
        assert process.wait() == -signal.SIGINT and shown.count(b"KeyboardInterrupt") == 1
    os.close(ours), os.close(theirs)


@pytest.mark.sqlite_only
def test_untracked_source_is_kept_and_the_repository_is_only_read(store, url):
    git("init"), Path(".gitignore").write_text("ignored.py\nstore-*\n"), git("add", "."), git("commit", "-m", "Start")
    kept = ["train.py", "new dir/modèle.py", "configs/a.json", "base.yaml", "named/one.json"]
    for name in [
        *kept,
        "ignored.py",
        "outputs/1/hparams.yaml",
        "secrets.yaml",
        "api_keys.py",
        "data.csv",
        ".venv/x.py",
    ]:
        Path(name).parent.mkdir(parents=True, exist_ok=True), Path(name).write_text("x = 1\n")
    before = {path: path.read_bytes() for path in Path(".git").rglob("*") if path.is_file()}
    resultstore("run", "--store", url, *script("", head=OPEN), "--config=named/one.json")
    assert before == {path: path.read_bytes() for path in Path(".git").rglob("*") if path.is_file()}
    diff = store.read_attachment(store.attachments(key="code/diff")["sha256"][0])
    listed = git("apply", "--numstat", "-z", input=diff).decode().split("\0")[:-1]
    assert sorted(line.split("\t")[2] for line in listed) == sorted(kept)


def test_env_redirects_a_shell_and_quotes_what_it_prints():
    Path("it's $here").mkdir()
    env = shlex.join([*RESULTSTORE, "env", "--store", "it's $here"])
    python = shlex.join(script("", str(Path("train.py").resolve()), OPEN))
    subprocess.run(f'eval "$({env})"; eval "$({env})"; cd /; {python}', shell=True, check=True)
    with Store("it's $here") as store:
        assert store.trial("a").status == "TERMINATED"


def test_env_given_twice_names_its_folder_once(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([redirection.SITE, "own"]))
    assert f"export PYTHONPATH={shlex.quote(redirection.SITE + os.pathsep + 'own')}\n" in cli("env").stdout


def test_python_that_lacks_resultstore_is_told_so():
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    done = resultstore("run", "bare/bin/python", "-c", "import wandb", env={**os.environ, "PYTHONPATH": ""})
    assert done.returncode == 1 and "bare/bin/python has no resultstore. Install it there." in done.stderr


@pytest.mark.sqlite_only
def test_install_redirects_a_process_that_has_the_real_client_and_the_one_line_import_warns_of_it(store, url):
    script("wandb_sdk = None", "wandb.py")
    script("import wandb\ndef log(): wandb.log({'x': 1})", "library.py")
    head = "from resultstore.integrations import wandb\n"
    environment = {**os.environ, "RESULTSTORE_URL": url}
    installing = script("import library; wandb.install(); wandb.init(name='a'); library.log()", "a.py", head)
    done = subprocess.run(installing, env=environment, capture_output=True, text=True)
    assert "imported before install()" in done.stderr and rows(store) == [{"step": 0, "x": 1}]
    one_line = script("wandb.init(name='b'); import library", "b.py", head)
    done = subprocess.run(one_line, env=environment, capture_output=True, text=True)
    assert done.stderr.count("resultstore run python") == 1


@pytest.mark.parametrize(
    ("given", "cause"), [("train.py", "not a"), ("train.py/x", "train.py"), ("mysql://x", "mysql")]
)
def test_store_that_cannot_be_one_is_refused_before_the_command_starts(given, cause):
    done = resultstore("run", "--store", given, *script("print('started')"))
    assert (done.returncode, done.stdout) == (1, "") and done.stderr.startswith("error:") and cause in done.stderr


@pytest.mark.sqlite_only
def test_burst_of_lines_is_kept_whole_under_a_nested_run_with_a_closed_output(store, url):
    train = script("for n in range(30_000): print(n, 'x' * 70, flush=True)", head=OPEN)
    run = shlex.join([*RESULTSTORE, "run", "--store", url])
    done = subprocess.run(f"{run} {run} {shlex.join(train)} >&-", shell=True, capture_output=True, text=True)
    assert done.returncode == 0 and "Nothing was logged" not in done.stderr, done.stderr
    assert lines(store) == [f"{n} {'x' * 70}" for n in range(30_000)]


@pytest.mark.sqlite_only
def test_key_of_a_login_is_masked_and_a_working_directory_with_a_space_is_not(store, url):
    (folder := Path("my work").resolve()).mkdir()
    train = """
        import os, wandb
        key = "0123456789abcdef" * 2
        wandb.login(key=key), wandb.init(name="a", config={"out": os.getcwd()}), print(key), exit(3)
    """
    command = shlex.join(script(train, folder / "train.py")[:1]) + " train.py; true"
    resultstore("run", "--store", url, "sh", "-c", command, cwd=folder, env={**os.environ, "PWD": str(folder)})
    assert (lines(store), store.trial("a").config, store.trial("a").status) == (["***"], {"out": str(folder)}, "ERROR")
