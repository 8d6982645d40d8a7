"""Rich values in the file loggers."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from resultstore import DEFAULT_LOGGERS, File, Histogram, Image, Logger, Store, UnifiedLogger, tabular
from tests.loggers.readers import csv_rows, json_lines

PICTURE = PIL.Image.fromarray(np.arange(12, dtype=np.uint8).reshape(3, 4))


def test_every_default_logger_keeps_them_and_a_users_own_gets_what_was_logged():
    class Own(Logger):
        def on_result(self, result):
            seen.append(result["val"]["picture"])

    seen, frame = [], pd.DataFrame({"a": [1]})
    Path("ck.pt").write_bytes(b"weights")
    result = {"val": {"picture": PICTURE}, "frames": [frame], "bins": Histogram([1, 2], 1), "ck": File("ck.pt", False)}
    with UnifiedLogger({}, "runs/a", [*DEFAULT_LOGGERS, Own]) as log:
        log.on_result(result | {"config": {"frame": frame}})
    (line,), row = json_lines("runs/a"), dict(zip(*csv_rows("runs/a"), strict=True))
    assert Path("runs/a", line["val"]["picture"]).read_bytes() == Image(PICTURE).read()
    assert json.loads(Path("runs/a", line["frames"][0]).read_text()) == {"columns": ["a"], "data": [[1]]}
    assert (json.loads(line["bins"])["counts"], line["ck"]) == ([2], os.path.abspath("ck.pt"))
    assert (row["val/picture"], json.loads(row["frames"])) == (line["val"]["picture"], line["frames"])
    assert row["config/frame"] == line["config"]["frame"] == str(frame)
    assert (len(os.listdir("runs/a/media")), seen) == (2, [PICTURE])
    events = EventAccumulator("runs/a").Reload()
    assert events.Images("ray/tune/val/picture")[0].encoded_image_string == Image(PICTURE).read()
    assert events.Histograms("ray/tune/bins")[0].histogram_value.num == 2
    with Store("runs") as store:
        assert store.trial("a").last_result["val/picture"] == Image(PICTURE)


def test_tabular_logger_stores_them_and_prints_what_they_are(capsys):
    tabular.start("run")
    tabular.record_tabular("picture", PICTURE)
    tabular.stop()
    assert "| picture | <image, " in capsys.readouterr().out
    assert EventAccumulator("run").Reload().Images("picture")[0].width == 4
    with Store("run") as store:
        assert store.progress()["picture"][0] == Image(PICTURE)
