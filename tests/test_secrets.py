"""Secrets are planted everywhere that a job can put them, and then every byte that is written is searched."""

import argparse
import base64
import dataclasses
import functools
import io
import json
import multiprocessing
import os
import pickle
import random
import re
import shutil
import string
import subprocess
import sys
import types
from pathlib import Path

import httpx
import pytest
from omegaconf import OmegaConf
from sqlalchemy import inspect, make_url

from resultstore import SQLLogger, Store, UnifiedLogger
from resultstore.core.masking import Masker, masked
from resultstore.db.location import locate
from resultstore.integrations import wandb
from resultstore.integrations._recording import Recording
from resultstore.integrations.tensorboard import SummaryWriter
from tests.support import cli, exact, examples, run_python

NAMES = ["password", "db_password", "PGPASSWORD", "secret", "clientSecret", "api_key", "apiKey", "OPENAI_API_KEY"]
NAMES += ["hf_token", "HF_TOKEN", "access_token", "accessToken", "auth", "aws_secret_access_key", "wandb_key"]
LOOK_ALIKES = {
    "max_tokens": "4096",
    "pad_token": "<|endoftext|>",
    "eos_token": "</s>",
    "unk_token": "unknown_word_here",
    "tokenizer": "bert-base-uncased",
    "sort_key": "length",
    "key": "q",
    "author": "anonymous",
    "token": "[CLS]",
    "forward_pass": "twice",
    "use_auth_token": True,
    "hf_token": None,
    "password": "",
    "keys": ["a", "b"],
    "model": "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",
    "task": "task-0123456789abcdef0123456789",
    "secret_size": 8,
    "name": "sk-learn-random-forest-baseline",
    "url": "http://host:8080/a@b",
    "commit": "0123456789abcdef" * 2,
    "cache_key": "9f86d081884c7d659a2feaa0c55ad015",
    "token_type": "bearer",
    "authority": "local",
}
LOOK_ALIKES |= {"s3_key": "data/cifar10.tar", "client_key": "client_id", "bot_token": "<|bot|>", "num_passwords": 10**5}
LOOK_ALIKES |= {"net": "hf_DistilBertBaseUncased", "forest": "sk-learn-RandomForestClassifier", "pwd": "/home/me/runs"}
LOOK_ALIKES |= {"image": "docker://ubuntu:22.04@sha256:0123", "use_auth": "yes"}


class Planter:
    """Makes secrets, each of which is used in one way only, so that no way hides behind another."""

    def __init__(self, seed):
        self.rng, self.made = random.Random(seed), []

    def plain(self, prefix="", length=14, letters=string.ascii_letters + string.digits):
        self.made.append("".join(self.rng.choices(letters, k=length)))
        return prefix + self.made[-1]

    def shaped(self):
        upper = string.ascii_uppercase + string.digits
        shapes = [("hf_", 34), ("sk-", 48), ("sk-proj-", 60), ("ghp_", 36), ("AKIA", 16, upper), ("xoxb-", 30)]
        return self.plain(*self.rng.choice(shapes))

    def name(self):
        return self.rng.choice(NAMES)

    def flag(self):
        return "--" + self.rng.choice([str, lambda name: name.replace("_", "-")])(self.name())

    def url(self):
        return f"{self.rng.choice(['https', 'postgresql', 'redis'])}://me:{self.plain()}@host/x"

    def text(self):
        forms = ["{}={}", "{}: {}", "{} = '{}'", '"{}": "{}"', "'{}': ['{}']", "f(a=1, {}='{}')", "/x?a=1&{}={}&b=2"]
        parts = [form.format(self.name(), self.plain()) for form in forms]
        parts += [f"{self.flag()} {self.plain()}", repr([self.flag(), self.plain()]), self.shaped(), self.url()]
        self.rng.shuffle(parts)
        return " ".join([*parts, f"Authorization: Bearer {self.plain()}"])

    def arguments(self):
        pairs = [self.flag(), self.plain(), self.flag(), f"{self.plain()} {self.plain()}"]
        joined = [f"{self.flag()}={self.plain()}", f"+db.{self.name()}={self.plain()}"]
        return [*pairs, *joined, "--model", self.shaped(), "--store", self.url()]

    def fields(self):
        name = self.name
        nested = {"deep": [{"er": {name(): self.plain()}}], "api": {"key": self.plain()}, "argv": self.arguments()}
        below = {"auth": {"user": self.plain()}, "api_keys": [self.plain()], "note": self.text()}
        return {"lr": 0.1, "nested": nested, "below": below, "x": self.shaped(), name(): self.plain()}

    def configs(self):
        def own(fields):
            return type("Settings", (), {"__init__": lambda self: vars(self).update(fields), "__module__": "mine"})()

        def as_dataclass(fields):
            return dataclasses.make_dataclass("Settings", fields)(**fields)

        def captured(password):
            return lambda: password

        forms = [dict, own, as_dataclass, OmegaConf.create, lambda fields: argparse.Namespace(**fields)]
        forms += [lambda fields: types.SimpleNamespace(**fields)]
        yield from (form(self.fields()) for form in forms)
        yield {"inner": [form(self.fields()) for form in forms], "call": captured(self.plain())}
        yield {"call": functools.partial(print, api_key=self.plain()), "password": self.plain().encode()}

    def found_in(self, *contents):
        pattern = re.compile("|".join(self.made).encode())
        return [data[max(hit.start() - 60, 0) : hit.end()] for data in contents for hit in pattern.finditer(data)]


def every_byte(store=None):
    """Of the files that the test has written, with what a report holds in base64, and of a server's tables."""
    folders = (Path(), Path(os.environ["RESULTSTORE_JOURNAL_DIR"]))
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file() and "source" not in path.parts]
    found = [path.read_bytes() for path in paths]
    for page in [data for data in found if b'"contents":{' in data]:
        held = json.loads(re.search(rb'type="application/json">(.*?)</script>', page)[1])["media"]["contents"]
        found += map(base64.b64decode, held.values())
    for table in inspect(store.engine).get_table_names() if store and not store.path else ():
        found.append(repr(store.sql(f"SELECT * FROM {table}").values.tolist()).encode())
    return found


def pass_on(store):
    store.report("out/report.html")
    store.backup("out/some.db", experiment="exp")
    store.export("out/trials.csv", what="trials")
    store.export("out/progress.jsonl")
    for format in ("tune", "tensorboard"):
        store.export(f"out/{format}", format=format)


def repository_with(planter):
    def git(*arguments):
        subprocess.run(["git", "-C", "source", "-c", "user.name=t", "-c", "user.email=t@t", *arguments], check=True)

    Path("source").mkdir()
    for name in ("train.py", "run.sh"):
        Path("source", name).write_text("")
    git("init", "-q"), git("add", "."), git("commit", "-qm", "Start")
    lines = [f'{planter.name()} = "{planter.plain()}"', f"login({planter.shaped()!r})", "connect(password=given)"]
    lines.append(f'parser.add_argument("{planter.flag()}", type=str, default="{planter.plain()}")')
    Path("source/train.py").write_text("\n".join(lines) + "\n")
    Path("source/run.sh").write_text(f"export {planter.name()}={planter.plain()}\n")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("seed", range(examples(3)))
def test_no_planted_secret_is_in_any_byte_that_is_written(url, seed, monkeypatch):
    planter = Planter(seed)
    repository_with(planter)
    monkeypatch.setenv("MY_API_KEY", from_environment := planter.plain())
    monkeypatch.setattr(sys, "orig_argv", ["python", "train.py", *(arguments := planter.arguments())])
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    logs = Path("runs").resolve()
    for number, config in enumerate(planter.configs()):
        tags = {planter.name(): planter.plain(), "about": planter.text(), planter.shaped(): ""}
        options = {"store": url, "experiment": "exp", "tags": tags, "console": True, "code": not number}
        with monkeypatch.context() as patch:
            patch.chdir("source")
            log = SQLLogger(config, logs / str(number), offline=True, **options)
        with pytest.raises(RuntimeError), log:
            log.on_result({"loss": 1.0, "config": planter.fields()})
            log.add_config({"later": {planter.name(): (known := planter.plain())}})
            log.on_message(planter.text())
            print(planter.text(), config, known, from_environment, arguments[1], sep="\n")
            print("-----BEGIN PRIVATE KEY-----", planter.plain(length=64), "-----END PRIVATE KEY-----", sep="\n")
            raise RuntimeError(f"{known} was refused") from ValueError(planter.text())
    assert any(locate(url).journal_folders[0].glob("*.offline"))
    assert planter.found_in(*every_byte()) == []

    Store.sync(url)
    with Store(url) as store:
        store.add_trial("planned", planter.fields(), "exp")
        store.set_config("planned", {planter.name(): planter.plain()})
        store.note("planned", planter.text())
        store.backup("out/whole.db")
        pass_on(store)
        assert planter.found_in(*every_byte(store)) == []
        assert (len(store.trials()), len(store.errors()), store.check()) == (9, 8, [])
        (diff,) = store.attachments(key="code/diff")["sha256"]
        assert b"+connect(password=given)" in store.read_attachment(diff)


@pytest.mark.filterwarnings("ignore:.*has finished")
def test_stand_ins_file_loggers_and_importers_mask_alike(store, url, monkeypatch):
    planter = Planter(4)
    monkeypatch.setenv("RESULTSTORE_URL", url)
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    Path("source").mkdir()
    Path("source/train.py").write_text(f"API_KEY = {planter.plain()!r}\n")
    with wandb.init(config=planter.fields(), notes=planter.text(), resume="auto") as run:
        run.config.update({"password": (known := planter.plain())})
        run.log_code("source")
        artifact = wandb.Artifact("model", "model", metadata=planter.fields())
        artifact.add_reference(planter.url())
        run.log_artifact(artifact)
        print(known)
    for hparams in [{"lr": 1, "password": planter.plain()}] * 2:
        with SummaryWriter("runs/board") as writer:
            writer.add_hparams(hparams, {"loss": 1.0})
    with UnifiedLogger(planter.fields(), "runs/unified") as log:
        log.on_result({"loss": 1.0, "config": planter.fields()})
    config = planter.fields()
    Path("source/tune/a").mkdir(parents=True)
    Path("source/tune/a/params.json").write_text(json.dumps(config))
    Path("source/tune/a/error.txt").write_text(planter.text())
    for step in (1, 2):
        with open("source/tune/a/result.json", "a") as file:
            print(json.dumps({"training_iteration": step, "loss": 1, "config": config}), file=file)
        assert store.import_logs("source/tune").new_results == 1
    assert planter.found_in(*every_byte(store)) == []
    assert {"board", "board-2"} < set(store.trials()["trial"]) and len(store.trials()) == 5


@pytest.mark.parametrize("seed", range(3))
def test_look_alikes_and_results_stay_as_they_were(store, logger, seed, monkeypatch):
    planter = Planter(seed)
    names = planter.rng.sample(list(LOOK_ALIKES), len(LOOK_ALIKES))
    config = {**{name: LOOK_ALIKES[name] for name in names}, "nested": LOOK_ALIKES, "in_a_list": [LOOK_ALIKES]}
    texts = {name: value for name, value in LOOK_ALIKES.items() if type(value) is str and value}
    command = ["python", *(part for name in texts for part in (f"--{name}", texts[name]))]
    monkeypatch.setattr(sys, "orig_argv", command)
    result = {planter.name(): planter.plain(), "answer": planter.text(), "keys": [planter.shaped()]}
    with logger(config=config, tags=texts) as log:
        log.on_result(result)
        log.on_message(said := f"{config} {argparse.Namespace(**LOOK_ALIKES)} {' '.join(command)}")
    trial = store.trial("a")
    assert (exact(trial.config), trial.tags, store.messages()["message"][0]) == (exact(config), texts, said)
    assert "***" not in store.attempts()["command"][0]
    store.redact()
    store.export("progress.jsonl")
    with Store(store.backup("some.db", experiment="exp")) as copy:
        assert list(store.results("a")) == list(copy.results("a")) == [result]
    assert json.loads(Path("progress.jsonl").read_text()).items() >= result.items()


@pytest.mark.parametrize("word", ["secret", "password"])
def test_a_password_that_reads_like_a_variable_is_masked_outside_code(word):
    for form in ("postgresql://host/db?password={}&a=1", "host=db password={} port=1", "train.py --password {}"):
        assert masked(form.format(word)) == form.format("***")
    for code in (f"connect(password={word})", f"password={word}, port=1", f"self.password = {word}"):
        assert masked(code) == code


@pytest.mark.parametrize("seed", range(20))
def test_masking_again_changes_nothing(seed):
    planter = Planter(seed)
    text, config = masked(planter.text()), Masker().config(planter.fields())
    assert (masked(text), Masker().config(config)) == (text, config)
    assert planter.found_in(repr((text, config)).encode()) == []


@pytest.mark.parametrize(
    "code",
    [
        'wandb.login(key="SECRETSECRETSECRETSECRETSECRET0123456789")',
        'api_key: str = field(default="SECRET")',
        'parser.add_argument(\n    "--db_password",\n    type=str,\n    default="SECRET",\n)',
        'parser.add_argument("--password", "-p", default="SECRET")',
        'password = """SECRET"""',
        'token = os.getenv("HF_TOKEN", "SECRET")',
        'connect("Server=x;Uid=me;Pwd=SECRET;Port=1")',
        'fetch("https://x/a?sig=SECRETSECRETSECRET0123456789&b=1")',
        'needed = ["HF_TOKEN", "WANDB_PROJECT"]; losses = {"auth": auth_loss}',
        'print("secret:", loss.item(), "cover:", c); headers = {"Authorization": f"Bearer {given}"}',
    ],
)
def test_code_loses_its_secrets_and_nothing_else(code):
    assert Masker().code(code.encode(), "train.py").decode() == re.sub(r"SECRET\w*", "***", code)


def test_numbers_in_output_stay_and_a_weak_password_hides_no_name(logger, store, monkeypatch):
    lines = ["time per token: 12.345ms", "loss_secret: 0.031250 cover: 0.031250", "step 123456 auth: 1.2e-02"]
    with logger(config={"password": "password", "db_password": 123456}) as log:
        monkeypatch.setenv("LATE_API_KEY", "from-a-dotenv-file7")
        for line in [*lines, "password=Other9Secret from-a-dotenv-file7"]:
            log.on_message(line)
    assert store.messages()["message"].tolist() == [*lines, "***=*** ***"]


def test_no_random_key_passes_for_a_name():
    planter = Planter(0)
    assert {masked(planter.plain("hf_", 34, string.ascii_letters)) for _ in range(20_000)} == {"***"}


def test_secret_that_is_a_plain_word_leaves_other_config_values_alone(log, store):
    log("a", [], {"password": "postgres", "database": "postgres", "pin": {"passwd": 123456}})
    assert store.trial("a").config == {"password": "***", "database": "postgres", "pin": {"passwd": "***"}}


def test_new_secret_resumes_the_same_trial_and_is_found(log, store):
    log("a", [{"x": 1}], {"lr": 1, "hf_token": "first"})
    log("a", [{"x": 2}], {"lr": 1, "hf_token": "second"}, resume_from=1)
    assert [trial.last_step for trial in store.find({"lr": 1, "hf_token": "third"})] == [2]


OLD_JOB = """
    import json
    config, text, known = json.loads(os.environ["PLANTED"])
    class Client:
        def __init__(self):
            self.size, self.api_key = 1, known
    options = {"experiment": "exp", "trial": "a", "console": True, "code": True}
    with SQLLogger({**config, "client": Client()}, store=os.environ["STORE"], **options) as log:
        log.tag({"password": known, "about": text.partition(" ")[2]})
        log.on_result({"loss": 1.0}), log.on_message(text), print(text, known, sep="\\n")
        log.update_config({**config, "client": Client(), "lr": 2})
        log.on_error(ValueError(f"{known} was refused. {text}"))
        log.close("ERROR")
"""


@pytest.mark.slow
def test_secrets_of_an_earlier_release_resume_are_masked_when_passed_on_and_can_be_removed(url, previous_release):
    planter = Planter(5)
    repository_with(planter)
    config = planter.fields() | {"password": (known := planter.plain()), "db": planter.url()}
    # With PostgreSQL that release masked a config's URLs, so nothing tells that their password is one on its own.
    from_url = "" if url.startswith("postgresql") else planter.made[-1]
    text = f"{from_url} {planter.text()}"
    planted = {**previous_release, "STORE": url, "PLANTED": json.dumps([config, text, known])}
    run_python(OLD_JOB, *planter.arguments(), env=planted, cwd="source", check=True)
    with Store(url) as store:
        assert store.trial("a").config["password"] == known
        pass_on(store)
        outputs = [path.read_bytes() for path in Path("out").rglob("*") if path.is_file()]
        assert planter.found_in(*outputs, *dashboard_answers(store)) == []

        client = type("Client", (), {"__module__": "__main__"})()
        vars(client).update(size=1, api_key="another")
        again = {**config, "client": client}
        assert len(store.find(again)) == 1
        with SQLLogger(again, store=url, experiment="exp", trial="a", resume_from=1) as log:
            assert log.trial == "a"
        assert planter.found_in(*every_byte(store)) != []
        assert cli("redact", "--store", url).stdout.startswith("Masked")
        assert planter.found_in(*every_byte(store)) == []
        assert (store.redact(), store.check(), len(store.find(again))) == (0, [], 1)
        assert list(store.results("a")) == [{"loss": 1.0}]


def dashboard_answers(store):
    with store.ui(0) as dashboard, httpx.Client(trust_env=False, timeout=60) as client:
        root, _, token = dashboard.url.partition("?token=")

        def ask(route, **asked):
            return client.post(f"{root}api/v1/{route}?token={token}", json=asked).raise_for_status()

        (id,) = ask("trials").json()["trials"]["id"]
        answers = [*map(ask, ("trials", "seeds", "failures", "report")), ask("trial", id=id)]
        answers += [ask("content", sha256=sha256) for sha256 in store.attachments()["sha256"]]
        for view, _ in ask("schema", experiment=["exp"]).json():
            answers += [ask("sql", query=f"SELECT * FROM {view}", format=format) for format in ("json", "csv")]
    return [answer.content for answer in answers]


@pytest.mark.parametrize("form", ["postgresql://me:{}@127.0.0.1/db", "postgresql://127.0.0.1/db?password={}"])
def test_pickled_adapter_has_no_password_and_only_this_job_gets_it_back(form):
    store = form.format("hunter2hunter2")
    with SQLLogger({"url": store}, store=store, offline=True) as log:
        adapters = [Recording({"url": store}, None, {"store": store}), Recording(log, None, {})]
        pickled = pickle.dumps(adapters)
    assert b"hunter2" not in pickled
    assert pickle.loads(pickled)[0].options["store"].passwords == ["hunter2hunter2"]
    Path("saved.pkl").write_bytes(pickled)
    script = "import pickle; print(pickle.load(open('saved.pkl', 'rb'))[0].options['store'].passwords)"
    later = {name: value for name, value in os.environ.items() if name != "RESULTSTORE_JOB_KEY"}
    assert run_python(script, env=later).stdout == "[]\n"


@pytest.mark.postgres_only
def test_spawned_rank_logs_with_the_password_that_no_pickle_shows(store, url):
    recording = Recording(None, None, {"store": url, "trial": "a"})
    assert make_url(url).password.encode() not in pickle.dumps(recording)
    os.environ.pop("RESULTSTORE_JOB_KEY")  # As for a pool that was started before.
    rank = multiprocessing.get_context("spawn").Process(target=Recording.log, args=(recording, {"loss": 1.0}, 1))
    rank.start(), rank.join()
    assert (rank.exitcode, list(store.results("a"))) == (0, [{"loss": 1.0}])
