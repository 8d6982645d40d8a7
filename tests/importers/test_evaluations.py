"""lm-evaluation-harness and Inspect, from files in the shape that they write."""

import json
import math
import warnings

import pytest

from resultstore.importers.formats import inspect_logs
from resultstore.importers.formats.inspect_logs import zipfile
from resultstore.importers.parsers import files

TIME = "2025-01-02T03-04-05.678901"
GENERATED = {"output_type": "generate_until", "filter_list": [{"name": "strict"}, {"name": "loose"}]}
STARTED = "2025-01-02T03:04:05+00:00"


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


def values(store, trial=None):
    trial = trial or store.sql("SELECT trial FROM trials")["trial"].item()
    return {key: value for result in store.results(trial) for key, value in result.items()}


def cells(store, key, *columns):
    table = values(store)[key].load()[list(columns)].astype(object)
    return table.where(table.notna(), None).values.tolist()


def reasons(diagnostics):
    return [diagnostic.reason for diagnostic in diagnostics]


def choice(doc_id, target=1, likelihoods=(-2.0, -1.0), choices=("red", "blue"), prompts=None, **scores):
    requests = enumerate(zip(prompts or ["Sky?"] * len(choices), choices, strict=True))
    return {
        "doc_id": doc_id,
        "doc": {"topic": "sky", "passage": "long " * 30 * doc_id, "options": list(choices)},
        "target": str(target),
        "arguments": {f"gen_args_{at}": {"arg_0": prompt, "arg_1": f" {text}"} for at, (prompt, text) in requests},
        "resps": [[[str(one), "False"]] for one in likelihoods],
        "filtered_resps": [[str(one), "False"] for one in likelihoods],
        "doc_hash": "ab12",
    } | (scores or {"acc": 1.0})


def generated(doc_id, answer, **more):
    arguments = {"gen_args_0": {"arg_0": ['[{"role": "user", "content": "1+1?"}]'], "arg_1": {"until": []}}}
    record = {"doc_id": doc_id, "doc": {}, "target": "2", "arguments": arguments, "resps": [["It is 2."]]}
    return record | {"filtered_resps": [answer], "exact_match": answer == "2"} | more


def harness_results(count, model="org/small", stated=None, task=None, more_args=""):
    return {
        "results": {"quiz": {"alias": "quiz"} | (stated or {"acc,none": 0.5, "acc_stderr,none": 0.25})},
        "configs": {"quiz": task or {"output_type": "multiple_choice"}},
        "versions": {"quiz": 1.0},
        "n-shot": {"quiz": 5},
        "n-samples": {"quiz": {"original": 1000, "effective": count}},
        "config": {"model": "hf", "model_args": f"pretrained={model}{more_args}", "device": "cuda:1", "limit": 2.0},
        "git_hash": "abc123",
        "date": 1735787000.0,
        "model_name": model,
        "model_name_sanitized": model.replace("/", "__"),
        "total_evaluation_time_seconds": "45.0",
    }


def harness(logs, rows, time=TIME, count=None, **options):
    results = harness_results(count or len({row["doc_id"] for row in rows}), **options)
    folder = logs / results["model_name_sanitized"]
    folder.mkdir(exist_ok=True)
    (folder / f"results_{time}.json").write_text(json.dumps(results, indent=2))
    (samples := folder / f"samples_quiz_{time}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return samples


def test_harness_run_gives_config_stated_scores_and_samples(store, logs):
    harness(logs, [choice(1, target=0, acc=0.0), choice(0)], more_args=",max_length=2048")
    report = store.import_logs(logs)
    assert (report.trials, report.skipped, report.notes) == (1, [], [])
    assert store.trial("small_2025-01-02T03-04-05", "logs").config == {
        "model": "org/small",
        "backend": "hf",
        "model_args": {"pretrained": "org/small", "max_length": 2048},
        "tasks": ["quiz"],
        "num_fewshot": 5,
        "limit": 2.0,
    }
    found = values(store)
    table = found.pop("samples/quiz").load()
    assert found == {"quiz/acc": 0.5, "quiz/acc_stderr": 0.25}
    assert list(table) == ["id", "input", "target", "answer", "acc", "sample/choices", "doc/topic"]
    assert table.iloc[:, :5].values.tolist() == [[0, "Sky?", "blue", "blue", 1], [1, "Sky?", "red", "blue", 0]]


def test_runs_of_all_models_share_an_experiment_and_keep_their_own_samples(store, logs):
    harness(logs, [choice(0)])
    harness(logs, [choice(1)], time="2025-02-02T00-00-00")
    other = harness(logs, [choice(2)], model="org/large")
    first = store.import_logs(other.parent).runs
    runs = store.import_logs(logs).runs
    assert {run.experiment for run in first + runs} == {"logs"}
    assert {run.trial: values(store, run.trial)["samples/quiz"].load()["id"][0] for run in runs} == {
        "large_2025-01-02T03-04-05": 2,
        "small_2025-01-02T03-04-05": 0,
        "small_2025-02-02T00-00-00": 1,
    }


def test_either_file_of_a_harness_run_imports_all_of_it_once(store, logs):
    samples = harness(logs, [choice(0)])
    assert store.import_logs(samples).new_trials == 1
    report = store.import_logs(list(samples.parent.iterdir()))
    assert (report.trials, report.new_results, report.skipped) == (1, 0, [])
    assert cells(store, "samples/quiz", "id") == [[0]]


@pytest.mark.parametrize("names_filters", [True, False])
def test_several_filters_give_a_table_each(store, logs, names_filters):
    answers = [("strict", 0, "[invalid]"), ("strict", 1, "2"), ("loose", 0, "2"), ("loose", 1, "2")]
    rows = [generated(at, answer, **({"filter": name} if names_filters else {})) for name, at, answer in answers]
    stated = {"exact_match,strict": 0.5, "exact_match_stderr,strict": "N/A", "exact_match,loose": 1.0}
    harness(logs, rows, stated=stated, task=GENERATED)
    assert store.import_logs(logs).notes == []
    scores = {key: value for key, value in values(store).items() if key.startswith("quiz")}
    assert scores == {"quiz/strict/exact_match": 0.5, "quiz/loose/exact_match": 1}
    assert cells(store, "samples/quiz/strict", "answer", "exact_match") == [["[invalid]", 0], ["2", 1]]
    assert cells(store, "samples/quiz/loose", "input", "answer", "sample/output")[0] == ["user: 1+1?", "2", "It is 2."]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([choice(0, "blue")], [["blue", "blue"]]),
        ([json.loads(json.dumps(choice(0, 2, range(11), "abcdefghijk"), sort_keys=True))], [["c", "k"]]),
        ([choice(0, [0, 1])], [[["red", "blue"], "blue"]]),
        ([choice(0, 1, choices="12"), choice(1, 2, choices="12")], [["1", "2"], ["2", "2"]]),
        ([choice(0, 1, choices="12"), choice(1, 0, choices="12")], [["2", "2"], ["1", "2"]]),
        ([choice(0, 1, (-9, -8, -1, -2), "abab", ["Q", "Q", "", ""], acc_mutual_info=1)], [["b", "b"]]),
        ([choice(0, "won.", choices=["won."] * 2, prompts=["So Sam", "So Sara"], acc=0)], [["Sam won.", "Sara won."]]),
    ],
)
def test_target_and_answer_of_multiple_choice_are_texts_of_choices(store, logs, rows, expected):
    harness(logs, rows)
    store.import_logs(logs)
    assert cells(store, "samples/quiz", "target", "answer") == expected


def test_metric_written_as_text_is_a_number_and_one_of_a_corpus_keeps_its_pairs(store, logs):
    row = generated(0, "2", f1="0.5", passed="True", bleu=["2", "It is 2."])
    harness(logs, [row], stated={"f1,none": "0.5"}, task={"output_type": "generate_until"})
    store.import_logs(logs)
    assert values(store)["quiz/f1"] == 0.5
    assert cells(store, "samples/quiz", "f1", "passed", "bleu") == [[0.5, 1, ["2", "It is 2."]]]


def test_harness_files_from_before_0_4_3_are_read(store, logs):
    results = {key: harness_results(1)[key] for key in ("results", "configs", "versions", "n-shot", "config")}
    row = choice(0) | {"target": 0, "arguments": [["Sky?", " red"], ["Sky?", " blue"]]}
    (logs / "results.json").write_text(json.dumps(results, indent=2))
    (logs / "pretrained__org__small_quiz.jsonl").write_text(json.dumps([row], indent=2))
    assert [run.trial for run in store.import_logs(logs).runs] == ["small"]
    assert store.trial("small").config["model"] == "org/small"
    assert cells(store, "samples/quiz", "target", "answer") == [["red", "blue"]]
    assert store.import_logs(logs).new_results == 0
    (logs / "pretrained__org__small_quiz.jsonl").write_text(json.dumps([row, row | {"doc_id": 1}], indent=2))
    assert [run.trial for run in store.import_logs(logs).runs] == ["small-2"]


def test_samples_that_are_missing_are_counted_and_added_when_they_come(store, logs):
    harness(logs, [], count=3).unlink()
    assert reasons(store.import_logs(logs).notes) == ["has 0 samples of quiz, where the log states 3."]
    samples = harness(logs, [choice(0), {"doc_id": "none"}, choice(2)])
    samples.write_text(samples.read_text()[:-20])
    report = store.import_logs(logs)
    assert [diagnostic.lines for diagnostic in report.skipped] == [[range(2, 3)], [range(3, 4)]]
    assert reasons(report.notes) == ["has 1 sample of quiz, where the log states 3."]
    harness(logs, [choice(0), choice(1), choice(2)])
    report = store.import_logs(logs)
    assert (report.new_trials, report.notes, report.skipped) == (0, [], [])
    assert cells(store, "samples/quiz", "id") == [[0], [1], [2]]


def sample(id, score="C", epoch=1, **more):
    message = {"role": "assistant", "content": [{"type": "reasoning", "reasoning": "Hm."}, {"text": "ANSWER: B"}]}
    record = {"id": id, "epoch": epoch, "input": "Sky?", "target": "B", "output": {"choices": [{"message": message}]}}
    return record | {"scores": {"choice": {"value": score, "answer": "B"}}, "metadata": {"topic": "sky"}} | more


def inspect_log(path, samples, status="success", compression=zipfile.ZIP_ZSTANDARD, stated=None, spec=None, **more):
    spec = {
        "eval_id": path.stem,
        "run_id": "r1",
        "created": STARTED,
        "task": "evals/quiz",
        "model": "openai/small",
        "task_args": {"level": 2},
        "dataset": {"sample_ids": [1, 2]},
        "config": {"limit": 2, "log_images": True},
    } | (spec or {})
    header = {"version": 2, "status": status, "eval": spec, "plan": {"config": {"seed": 1, "max_connections": 9}}}
    start = {key: value for key, value in header.items() if key != "status"}
    if status == "success":
        metrics = {"accuracy": {"value": 0.5}, "stderr": {"value": 0.25}}
        stated = stated or [{"name": "choice", "scorer": "choice", "metrics": metrics}]
        header["results"] = {"total_samples": len(samples), "scores": stated}
    if status != "started":
        header |= {"stats": {"started_at": STARTED, "completed_at": "2025-01-02T03:05:05+00:00"}} | more
    if path.suffix == ".json":
        path.write_text(json.dumps(header | {"samples": samples}, indent=2))
        return
    with zipfile.ZipFile(path, "w", compression) as archive, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Duplicate name")
        archive.writestr("_journal/start.json", json.dumps(start))
        for one in samples:
            archive.writestr(f"samples/{one['id']}_epoch_{one['epoch']}.json", json.dumps(one))
        if status != "started":
            archive.writestr("header.json", json.dumps(header))


@pytest.mark.parametrize(
    ("name", "compression"), [("a.eval", zipfile.ZIP_ZSTANDARD), ("a.eval", zipfile.ZIP_DEFLATED), ("a.json", None)]
)
def test_inspect_log_gives_config_stated_scores_times_and_samples(store, logs, name, compression):
    inspect_log(logs / name, [sample(10), sample(2, "I", epoch=2), sample(2)], compression=compression)
    report = store.import_logs(logs)
    assert (report.trials, report.skipped, report.notes) == (1, [], [])
    trial = store.trial("small_quiz_2025-01-02T03-04-05", "logs")
    assert trial.config == {
        "model": "openai/small",
        "task": "evals/quiz",
        "task_args": {"level": 2},
        "generate": {"seed": 1},
        "limit": 2,
    }
    attempt = store.attempts(trial.name).iloc[0]
    assert (trial.status, attempt["started_at"].isoformat(), attempt["ended_at"].minute) == ("TERMINATED", STARTED, 5)
    found = values(store)
    table = found.pop("samples/quiz").load()
    assert found == {"quiz/choice/accuracy": 0.5, "quiz/choice/stderr": 0.25}
    assert list(table) == ["id", "input", "target", "answer", "choice", "epoch", "sample/output", "metadata/topic"]
    assert table.values.tolist()[0] == [2, "Sky?", "B", "B", 1, 1, "ANSWER: B", "sky"]
    assert table[["id", "epoch", "choice"]].values.tolist() == [[2, 1, 1], [2, 2, 0], [10, 1, 1]]


def test_scores_are_numbers_where_inspect_makes_them_so_and_no_score_is_not_zero(store, logs):
    given = ["C", "P", "I", "N", True, "Yes", "false", "0.25", 3, math.nan, "good"]
    samples = [sample(at, score) for at, score in enumerate(given)]
    inspect_log(logs / "a.eval", [*samples, sample(99, scores=None, error={"message": "Timeout"})])
    assert "scores of choice that are no grades" in store.import_logs(logs).notes[0].reason
    scores, errors = zip(*cells(store, "samples/quiz", "choice", "sample/error"), strict=True)
    assert (scores, errors[-1]) == ((1, 0.5, 0, 0, 1, 1, 0, 0.25, 3, None, "good", None), "Timeout")


def test_each_entry_reducer_and_scorer_has_a_name_of_its_own(store, logs):
    scores = {"rubric": {"value": {"style": "P", "facts": 1}}, "answer": {"value": "I"}}
    stated = [
        {"name": "style", "scorer": "rubric", "reducer": reducer, "metrics": {"mean": {"value": value}}}
        for reducer, value in (("mean", 0.5), ("max", 1))
    ]
    inspect_log(logs / "a.eval", [sample(1, scores=scores)], stated=stated)
    store.import_logs(logs)
    assert (values(store)["quiz/rubric/style/mean"], values(store)["quiz/rubric/style/max/mean"]) == (0.5, 1)
    columns = "answer", "rubric/style", "rubric/facts", "score/answer"
    assert cells(store, "samples/quiz", *columns) == [["ANSWER: B", 0.5, 1, 0]]


def test_inspect_status_and_traceback_are_kept(store, logs):
    trace = 'Traceback (most recent call last):\n  File "a.py", line 1\nValueError: boom\n'
    inspect_log(logs / "a.eval", [], "error", error={"message": "ValueError('boom')", "traceback": trace})
    inspect_log(logs / "b.json", [sample(1)], "cancelled")
    assert [store.trial(run.trial).status for run in store.import_logs(logs).runs] == ["ERROR", "INTERRUPTED"]
    assert store.errors()[["type", "message", "traceback"]].values.tolist() == [["ValueError", "boom", trace]]


@pytest.mark.parametrize("name", ["a.eval", "a.json"])
def test_log_imported_while_unfinished_ends_as_one_trial_with_the_whole_table(store, logs, name):
    inspect_log(logs / name, [sample(2)], "started")
    report = store.import_logs(logs)
    assert reasons(report.notes) == ["has 1 sample of quiz, where the log states 2."]
    assert store.trial(report.runs[0].trial).status == "RUNNING"
    inspect_log(logs / name, [sample(2), sample(1, "I")])
    report = store.import_logs(logs)
    assert (report.new_trials, report.notes, store.trial(report.runs[0].trial).status) == (0, [], "TERMINATED")
    assert cells(store, "samples/quiz", "id", "choice") == [[1, 0], [2, 1]]


def test_sample_that_ran_again_counts_once(store, logs):
    inspect_log(logs / "a.eval", [sample(1, "I"), sample(1, "C")])
    store.import_logs(logs)
    assert cells(store, "samples/quiz", "choice") == [[1]]


def test_damaged_sample_or_one_past_the_limit_costs_only_itself(store, logs, monkeypatch):
    monkeypatch.setattr(inspect_logs, "MAX_MEMBER_BYTES", 2**20)
    samples = [sample(1, input="x" * 2**20), sample(2, input="spoilt"), sample(3, input=5), sample(4)]
    inspect_log(path := logs / "a.eval", samples, compression=zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"spoilt", b"SPOILT"))
    large, damaged, odd = reasons(store.import_logs(logs).skipped)
    assert "limit of 1 MiB" in large and "2_epoch_1.json is damaged" in damaged and "`$.input`" in odd
    assert cells(store, "samples/quiz", "id") == [[4]]


def test_files_that_were_cut_off_are_reported_and_cost_no_other_run(store, logs):
    samples = harness(logs, [choice(0)])
    for name in ("a.eval", "b.json", "c.eval"):
        inspect_log(logs / name, [sample(1)])
    cut = [logs / "a.eval", logs / "b.json", samples.with_name(f"results_{TIME}.json")]
    for path in cut:
        path.write_bytes(path.read_bytes()[:-50])
    report = store.import_logs(logs)
    assert [run.path.name for run in report.runs] == ["c.eval"]
    assert [diagnostic.path.name for diagnostic in report.skipped] == [path.name for path in (*cut, samples)]


def test_importing_again_adds_nothing_even_after_a_move(store, logs):
    harness(logs, [choice(0)])
    inspect_log(logs / "a.eval", [sample(1)])
    assert store.import_logs(logs).new_results == 2
    for report in (store.import_logs(logs), store.import_logs(logs.rename(logs.with_name("moved")))):
        assert (report.trials, report.new_trials, report.new_results) == (2, 0, 0)


def test_secrets_in_a_models_arguments_are_masked(store, logs):
    harness(logs, [choice(0)], more_args=",api_key=hunter2hunter2,password=20250102")
    inspect_log(logs / "a.eval", [sample(1)], spec={"model_args": {"api_key": "hunter2", "password": "20250102"}})
    for run in store.import_logs(logs).runs:
        arguments = store.trial(run.trial).config["model_args"]
        assert (arguments["api_key"], arguments["password"]) == ("***", "***")


def test_other_files_are_neither_taken_nor_parsed(store, logs, monkeypatch):
    monkeypatch.setattr(files, "read_json", lambda path: pytest.fail(f"{path} was parsed"))
    (logs / "results.json").write_text('{"results": {"test": {"acc": 0.5}}, "step": 1}\n')
    (logs / "job.json").write_text(json.dumps({"version": 2, "status": "success", "eval": {"acc": 1}}, indent=2))
    (logs / "dev.eval").write_text("accuracy 0.5\n")
    report = store.import_logs(logs)
    assert ([run.format for run in report.runs], report.skipped) == (["JSON Lines"], [])
