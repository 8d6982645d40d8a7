"""Random sequences of W&B calls. `python random_calls.py SEEDS...` makes them with whichever `wandb` it imports."""

import json
import random
import sys

FLAT, NESTED = ["loss", "acc", "dev/f1", "epoch", "seen"], {"val": ["loss", "acc"], "opt": ["lr"]}
NAMES, PATTERNS = ["loss", "acc", "dev/f1", "val.loss", "opt.lr"], ["dev/f*", "val.*", "*"]


def values(rng):
    def number():
        return rng.choice([rng.randrange(9), rng.randrange(99) / 8])

    found = {key: number() for key in rng.sample(FLAT, rng.randrange(3))}
    for outer in rng.sample(list(NESTED), rng.choice([0, 0, 1])):
        found[outer] = {inner: number() for inner in rng.sample(NESTED[outer], 1)}
    return found | ({"note": rng.choice(["x", True, [1, 2]])} if rng.random() < 0.1 else {})


def definition(rng, names, has_axis):
    options = {"step_metric": "epoch"} if has_axis else {}
    if rng.random() < 0.7:
        options["summary"] = rng.choice(["min", "max", "mean", "last", "min,max"])
    return f"run.define_metric({rng.choice(names)!r}, **{options})"


def calls(seed):
    """Lines of Python. None goes back to an earlier step, where W&B drops the call and we keep it."""
    rng = random.Random(seed)
    # In W&B, a pattern that comes later depends on which keys are logged again.
    lines = [definition(rng, PATTERNS, has_axis := rng.random() < 0.5)] * rng.randrange(2)
    # It also takes an axis for 0 until it has been logged after a definition that names it.
    lines += ["run.define_metric('seen', step_metric='epoch')", "run.log({'seen': 1})"]
    for _ in range(rng.randrange(4, 25)):
        number, key = rng.randrange(99) / 4, rng.choice(["best", "best_step", "seen"])
        named = definition(rng, NAMES, has_axis or rng.random() < 0.5)  # With us, a key keeps its pattern's axis.
        kinds = [
            (6, f"run.log({values(rng)})"),
            (2, f"run.log({values(rng)}, commit=False)"),
            (2, f"run.log({values(rng)}, step=run.step + {rng.randrange(3)}, commit={rng.choice([None, True])})"),
            (1, f"run.summary[{key!r}] = {number}"),
            (1, f"run.summary.update({{'test': {{{key!r}: {number}, 'n': 1}}}})"),
            (1, f"'test' in run.summary and run.summary['test'].update({{'n': {number}}})"),
            (1, f"run.config.update({{{key!r}: {number}}}, allow_val_change=True)"),
            (1, f"run.config.update({{'data': {{{key!r}: [{number}]}}}}, allow_val_change=True)"),
            (1, f"run.config.setdefaults({{{key!r}: {number}, 'data': {{}}}})"),
            # The real client stores a change in place only when it is told to.
            (1, f"run.config['data']['batch'] = {number}; is_real and run.config.persist()"),
            (2, f"run.log({{}}, commit=True); {named}"),  # W&B applies it to an open step too.
        ]
        lines += rng.choices([line for _, line in kinds], [weight for weight, _ in kinds])
    return lines


def plain(summary):
    """W&B forgets the other keys of a dict in which one is set, and the definition of a key that is set.

    For text it gives a minimum of 0, and a pattern covers an axis only at times.
    """
    items = (
        (key, summary[key])
        for key in list(summary.keys())
        if key[0] != "_" and key not in ("test", "seen", "note", "epoch")
    )
    return {key: plain(value) if hasattr(value, "keys") else round(value, 9) for key, value in items}


if __name__ == "__main__":
    import wandb

    seen = {}
    for seed in sys.argv[1:]:
        settings = wandb.Settings(x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True, silent=True)
        with wandb.init(project="p", name=seed, config={"data": {"batch": 1}}, settings=settings) as run:
            steps = []
            for line in calls(int(seed)):
                exec(line, {"run": run, "is_real": "resultstore" not in wandb.__name__})
                steps.append(run.step)
            run.log({}, commit=True)  # W&B's summary lacks a step that is still open.
            seen[seed] = {"steps": steps, "config": run.config.as_dict(), "summary": plain(run.summary)}
            seen[seed]["config"].pop("_wandb", None)
    with open("seen.json", "w") as file:
        json.dump(seen, file)
