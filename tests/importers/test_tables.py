"""A table gives the same results however it was saved, or a message that names the cause."""

import json
import math

import pytest

from resultstore import ResultStoreError
from resultstore.importers.parsers import files
from tests.support import exact

CLEAN = "epoch,loss,seen,phase\n0,1.5234,1200,warm up\n1,-0.25,,train\n2,5e-05,3600000,train\n"
RESULTS = [
    {"epoch": 0, "loss": 1.5234, "seen": 1200, "phase": "warm up"},
    {"epoch": 1, "loss": -0.25, "phase": "train"},
    {"epoch": 2, "loss": 5e-05, "seen": 3600000, "phase": "train"},
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "decimal commas and grouping": GERMAN.replace("1200", "1.200").replace("3600000", "3.600.000"),
    "quoted decimal commas": CLEAN.replace("1.5234", '"1,5234"').replace("-0.25", '"-0,25"'),
    "thousands": CLEAN.replace("1200", '"1,200"').replace("3600000", '"3,600,000"'),
    "byte order mark": "\ufeff" + CLEAN,
    "title": "Training history\n" + CLEAN,
    "title with commas": "Run 3, second try, all of it, on Monday, at noon\n\n" + GERMAN,
    "padded title": "Training history,,,\n,,,\n" + CLEAN,
    "settings above": "lr,0.01\nmodel,resnet\n\n" + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "comments": "# made by train.py\n" + CLEAN + "# done\n",
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "padded cells": CLEAN.replace(",", "  ,   "),
    "all quoted": "".join(",".join(f'"{c}"' for c in line.split(",")) + "\n" for line in CLEAN.splitlines()),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "CR LF": CLEAN.replace("\n", "\r\n"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "header again": CLEAN.replace("\n2,", f"\n{HEADER}\n2,"),
    "spreadsheet's exponent": CLEAN.replace("5e-05", "5.00E-05"),
    "typeset minus": CLEAN.replace("-0.25", "\u22120.25"),
    "NA": CLEAN.replace(",,", ",NA,"),
}


def test_table_reads_the_same_however_it_was_saved(store, write):
    for name, text in SAVED.items():
        write(f"{name}.csv", text)
    assert store.import_logs("logs").skipped == []
    assert {name: exact(list(store.results(name))) for name in SAVED} == dict.fromkeys(SAVED, exact(RESULTS))
    assert store.progress()["step"].tolist() == [0, 1, 2] * len(SAVED)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (f"{HEADER}\n-,(nats),-,\n{BODY}", 2, "units"),
        (CLEAN + "Total,1.27,3601200,\n", 5, "totals"),
        (CLEAN + "best,-0.25,,\n", 5, "'epoch' is text"),
        (CLEAN + "3,0.1", 5, "cut off"),
        (CLEAN + '3,0.1,5,"tra', 5, "cut off"),
        (CLEAN + "3,0.9,0.1,5,train\n", 5, "wider than the header's 4 columns"),
        (CLEAN + "3,5,train\n", 5, "narrower than the header's 4 columns"),
    ],
)
def test_row_that_is_no_result_is_skipped_with_its_line_and_cause(store, write, text, line, cause):
    path = write("a.csv", text)
    (skipped,) = store.import_logs(path).skipped
    assert list(store.results("a")) == RESULTS
    assert str(skipped).startswith(f"{path}, line {line}: ")
    assert cause in skipped.reason


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("epoch;loss\n1;1,234\n2;2,468\n", "may mark decimals or thousands"),
        ("0,0.5\n1,0.25\n", "has no header"),
        (CLEAN.encode("utf-16"), "Save the file as UTF-8"),
        ("name,city\nann,oslo\n", "holds no number"),
    ],
)
def test_file_that_cannot_be_read_surely_is_refused_with_the_cause(store, write, content, cause):
    with pytest.raises(ResultStoreError, match=cause):
        store.import_logs(write("a.csv", content))
    assert store.trials().empty


def test_later_header_names_the_rows_below_it(store, write):
    store.import_logs(write("a.csv", "epoch,loss\n0,0.5\nepoch,acc,loss\n1,0.9,0.25\n"))
    assert list(store.results("a")) == [{"epoch": 0, "loss": 0.5}, {"epoch": 1, "acc": 0.9, "loss": 0.25}]


def test_cells_keep_every_digit_and_their_type(store, write):
    cells = {
        "0.30000000000000004": 0.30000000000000004,
        "12345678901234567890123": 12345678901234567890123,
        "nan": math.nan,
        "-inf": -math.inf,
        "TRUE": True,
        "007": "007",
        "1_000": "1_000",
        '"[1, nan, None]"': [1, math.nan, None],
        "\"('a', 2)\"": ["a", 2],
        "\"tensor(0.5, device='cuda:0')\"": 0.5,
        "[__import__('os').getpid()]": "[__import__('os').getpid()]",
    }
    store.import_logs(write("a.csv", "run_id,x,n\n" + "".join(f"1e5,{cell},1\n" for cell in cells)))
    assert exact(list(store.results("a"))) == exact([{"run_id": "1e5", "x": x, "n": 1} for x in cells.values()])


def test_numbers_that_stay_text_are_pointed_out(store, write):
    (note,) = store.import_logs(write("a.csv", "epoch,acc\n1,95.5%\n2,96%\n")).notes
    assert "'acc' has cells such as '95.5%'" in note.reason


def test_equal_column_names_both_keep_their_values(store, write):
    store.import_logs(write("a.csv", "loss,loss\n0.5,0.25\n"))
    assert list(store.results("a")) == [{"loss": 0.5, "loss (2)": 0.25}]


@pytest.mark.parametrize("time", ["1700000000", "1700000000000", "2023-11-14T22:13:20Z", "2023-11-14 23:13:20+01:00"])
def test_time_column_gives_the_results_time(store, write, time):
    store.import_logs(write("a.csv", f"Wall time,Step,Value\n{time},7,0.5\n"))
    row = store.progress("a").iloc[0]
    assert (row["logged_at"].timestamp(), row["step"]) == (1_700_000_000, 7)


def test_bad_json_lines_are_skipped_and_the_rest_read(store, write):
    deep = '{"a":' * 70 + "1" + "}" * 70
    lines = ['\ufeff{"x": NaN}', "", "oops", "[1]", deep, "[" * 100_000, '{"x": 2, "id": "1e5"}', '{"x": 3']
    report = store.import_logs(write("a.jsonl", "\r\n".join(lines)))
    assert exact(list(store.results("a"))) == exact([{"x": math.nan}, {"x": 2, "id": "1e5"}])
    reasons = {line: skip.reason for skip in report.skipped for lines in skip.lines for line in lines}
    assert sorted(reasons) == [3, 4, 5, 6, 8]
    assert "limit of 64 levels" in reasons[5] and "limit of 64 levels" in reasons[6] and "cut off" in reasons[8]


def test_json_numbers_keep_every_digit_and_their_type(store, write):
    numbers = ["0.30000000000000004", "-0.0", "1.0", "5e-324", "1e999", str(2**64 + 1), str(-(2**63) - 1), "9" * 400]
    lines = [f'{{"x": {number}}}\n' for number in numbers]
    report = store.import_logs(write("a.jsonl", "".join(['{"x": %s}\n' % ("9" * 5000), *lines])))
    assert exact(list(store.results("a"))) == exact(list(map(json.loads, lines)))
    assert [skip.lines for skip in report.skipped] == [[range(1, 2)]]


def test_json_list_of_results_is_read(store, write):
    store.import_logs(write("run/history.json", '[\n {"epoch": 3, "x": 1},\n {"epoch": 4, "x": 2}\n]').parent)
    assert store.progress("run")["step"].tolist() == [3, 4]


def test_line_past_the_limit_stops_its_file_only(store, write):
    write("a.jsonl", '{"x": 1}\n' * 200 + "x" * (files.MAX_LINE + 1))
    write("b.jsonl", [{"x": 2}])
    report = store.import_logs("logs")
    assert [run.results for run in report.runs] == [200, 1]
    assert "line 201 passes the limit of 33,554,432 characters" in str(report)


def test_summary_stays_short_however_many_rows_are_bad(store, write):
    (skipped,) = store.import_logs(write("a.csv", "x,y\n" + "1,2\n1,2,3\n" * 2000)).skipped
    assert skipped.rows == 2000
    assert "and 1,950 more" in str(skipped)


def test_reason_that_many_files_share_is_one_line_of_the_report(store, write):
    paths = [write(f"raw/{number:02}.csv", "1,2.5,3\n2,3.5,4\n") for number in range(66)]
    line = f"Skipped 66 files in {paths[0].parent} (00.csv, 01.csv, 02.csv and 63 more): has no header."
    with pytest.raises(ResultStoreError) as raised:
        store.import_logs("logs")
    assert [one[: len(line)] for one in str(raised.value).splitlines()[1:]] == [line]
    for name in "abcd":
        write(f"{name}/history.csv", "step,x\n1\n2\n3,0.5")
    report = store.import_logs("logs")
    *_, files, rows, note = lines = str(report).splitlines()
    assert (len(lines), len(report.skipped), len(report.notes)) == (5, 70, 4)
    assert files.startswith(line)
    assert rows.startswith("Skipped 8 rows of 4 files in ") and note.startswith("Note on 4 files in ")


MODELS = "model,acc,seconds,layers\na,0.91,10,4\nb,0.82,30,4\nc,0.75,60,4\n"


@pytest.mark.parametrize(
    "end",
    [
        *("Total,2.48,100,12", "TOTAL,,101,", "Grand total:,,,", "sum,2.48,100,12", "Average,0.83,33,4"),
        *("MEAN,0.8266666666666667,33.333333333333336,4", "mean,0.827,33.3,4\nstd,0.08,25.2,0"),
    ],
)
def test_last_rows_that_sum_up_several_runs_are_skipped_and_reported(store, write, end):
    path = write("all.csv", f"{MODELS}{end}\n")
    for _ in range(2):
        (skipped,) = store.import_logs(path).skipped
        assert (skipped.lines, "totals" in skipped.reason) == ([range(5, 6 + end.count("\n"))], True)
        assert list(store.progress()["trial"]) == ["model=a", "model=b", "model=c"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("all.csv", "task,model,acc\nx,a,1\nx,b,2\nTotal,,3\n"),
        ("all.csv", "task,model,acc\nx,a,1\nx,b,2\nx,Average,1.5\n"),
        ("all.csv", "epoch,model,acc\n0,a,1\n1,a,2\n,Total,3\n"),
        ("all.csv", "model,acc\na,1\nmean,2\nMean,1.5\n"),
        ("all.csv", "task,acc\nx,1\ny,2\nTotal,3\n"),
        ("all.jsonl", [{"run": "a", "acc": 1}, {"run": "b", "acc": 2}, {"run": "Total", "acc": 3}]),
    ],
)
def test_row_of_totals_joins_no_run_wherever_its_name_stands(store, write, name, content):
    assert len(store.import_logs(write(name, content)).skipped) == 1
    assert list(store.progress()["acc"]) == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        MODELS + "mean,0.5,1,4\n",
        MODELS + "mean,0.83,1,4\n",
        MODELS + "mean,0.83,33,4\nd,0.7,5,4\n",
        "method,acc\nmax,0.81\nmean,0.85\nsum,0.8\n",
        "model,step,acc\na,0,1\na,1,3\ntotal,0,2\ntotal,1,2\n",
        "phase,loss,seconds\ntrain,0.5,\ntotal,,60\n",
    ],
)
def test_run_that_is_named_like_a_total_is_kept(store, write, text):
    report = store.import_logs(write("all.csv", text))
    assert (report.skipped, report.results) == ([], text.count("\n") - 1)
