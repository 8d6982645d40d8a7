"""Generated sweeps with all that goes wrong in real ones, and their curves and scores by plain pandas."""

import itertools
import math

import numpy as np
import pandas as pd

AXES = ["step", "time", "epoch", "lr"]


def generate(logger, seed):
    """Log a sweep. Returns its trials and its values that are not superseded, each as a frame."""
    rng, trials, rows = np.random.default_rng(seed), [], []
    runs = [*itertools.product("abc", range(3))]
    for number, (method, run_seed) in enumerate([*runs, *(runs[at] for at in rng.integers(9, size=3))]):
        name, config = f"t{number}", {"method": method, "seed": run_seed}
        fate = rng.choice(["whole", "short", "failed", "diverged", "gap", "unscored"], p=[0.4, *[0.12] * 5])
        length, every = rng.integers(4, 9) if fate in ("short", "failed") else 12, rng.integers(1, 4)
        checkpoint = rng.integers(1, length - 1) if rng.random() < 0.3 else None
        stretches = [(0, length)] if checkpoint is None else [(0, length - 1), (checkpoint, length)]
        for start, end in stretches:
            one = logger(name, config, resume_from=start or None)
            rows = [row for row in rows if row["trial"] != name or row["step"] <= start]
            for step in range(start + 1, end + 1):
                is_broken = (fate == "diverged" and step > 8) or (fate == "gap" and step == 5)
                values = {"loss": rng.choice([math.nan, math.inf]) if is_broken else rng.random()}
                values |= {"acc": rng.random()} if step % every == 0 and fate != "unscored" else {}
                axes = {"epoch": step // 3, "lr": float(min(step, 14 - step))}
                one.on_result(values, step)
                one.on_result(axes, step)
                rows += [{"trial": name, "step": step, "key": key, "y": y, **axes} for key, y in values.items()]
            one.close("ERROR" if fate == "failed" or end < length else None)
        trials.append({"trial": name, **config, "finished": fate != "failed"})
    return pd.DataFrame(trials), pd.DataFrame(rows)


def with_times(store, values):
    """Seconds since each trial started, which only the store knows."""
    logged = store.progress(metrics="loss").merge(store.trials()[["trial", "started_at"]])
    logged["time"] = (logged["logged_at"] - logged["started_at"]).dt.total_seconds()
    return values.merge(logged[["trial", "step", "time"]])


def runs_that_stand(trials, values, key, unfinished=False):
    """For each method and seed, the run that counts or came nearest: its last value, and whether it diverged."""
    last = values.groupby(["key", "trial"])["y"].agg(lambda y: y.iloc[-1])
    trials = trials.assign(
        score=trials["trial"].map(last[key]), diverged=~np.isfinite(trials["trial"].map(last["loss"]))
    )
    trials["eligible"] = trials["finished"] | unfinished
    trials["counts"] = trials["eligible"] & np.isfinite(trials["score"])
    trials["preferred"] = trials["finished"].where(trials["counts"], trials["diverged"])
    ordered = trials.sort_values(["counts", "eligible", "preferred"], kind="stable")
    standing = ordered.groupby(["method", "seed"]).tail(1).set_index(["method", "seed"])
    any_diverged = trials.groupby(["method", "seed"])["diverged"].any()
    return standing.assign(diverged=standing["diverged"].where(standing["counts"], any_diverged)).reset_index()


def ranking(trials, values, key, unfinished=False):
    """By method, the highest mean first, after which come those with a diverged seed, and those with no score."""
    runs = runs_that_stand(trials, values, key, unfinished)
    table = (
        runs.assign(score=runs["score"].where(runs["counts"])).groupby("method")["score"].agg(["count", "mean", "std"])
    )
    table = table.assign(unscored=table["count"] == 0, diverged=runs.groupby("method")["diverged"].any())
    return table.sort_values(["unscored", "diverged", "mean"], ascending=[True, True, False])


def curve(values, trial, key, x, smooth):
    """A trial's x, y and step, with one row for each run of equal x."""
    own = values[(values["trial"] == trial) & (values["key"] == key)].replace(math.inf, math.nan)
    runs = own.groupby((own[x] != own[x].shift()).cumsum())
    line = pd.DataFrame({"x": runs[x].first(), "y": runs["y"].agg(lambda y: y.mean(skipna=False))})
    line["y"] = line["y"].dropna().ewm(alpha=1 - smooth).mean()
    return line.assign(step=runs["step"].first())


def mean_curve(curves):
    """By x, or by step where x falls anywhere. NaN wherever a seed is, and after a seed that ends so."""
    curves = [one for one in curves if len(one)]
    along = "x" if all(one["x"].is_monotonic_increasing for one in curves) else "step"

    def table(column):
        return pd.concat(
            [pd.Series(column(one).to_numpy(), one[along].astype(float)) for one in curves], axis=1
        ).sort_index()

    def inside(column):
        return table(column).interpolate("index", limit_area="inside")

    broken = inside(lambda one: one["y"].isna().astype(float)).ffill().gt(0).any(axis=1)
    y = inside(lambda one: one["y"]).mask(broken)
    return pd.DataFrame({"x": inside(lambda one: one["x"]).mean(axis=1), "y": y.mean(axis=1), "std": y.std(axis=1)})


def mean_curves(trials, values, key, x, smooth, ranked):
    """By the name of each method's line. `ranked` is the key that decides between a seed's runs."""
    runs = runs_that_stand(trials, values, ranked)
    drawn = runs[runs["eligible"]].groupby("method")["trial"]
    curves = {f"method={method}": [curve(values, name, key, x, smooth) for name in names] for method, names in drawn}
    return {name: mean_curve(own) for name, own in curves.items() if any(map(len, own))}


def assert_same(found, expected, rtol=1e-7):
    """Of a line with `x` and `y`. An infinity breaks a line as NaN does."""
    for part in ("x", "y"):
        numbers = np.array(found[part], dtype=float)
        np.testing.assert_allclose(np.where(np.isfinite(numbers), numbers, np.nan), expected[part], rtol, atol=1e-9)
