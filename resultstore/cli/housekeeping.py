"""Commands that rename, correct, tag, archive, move and delete trials."""

import ast
import json
from typing import Annotated, Any

import typer

from resultstore.admin.housekeeping import check_named
from resultstore.cli import options
from resultstore.cli.app import complain
from resultstore.cli.output import say
from resultstore.cli.stores import experiment_names, open_for_writing, open_store, trial_names
from resultstore.core.cells import json_safe
from resultstore.core.statuses import END_STATUSES
from resultstore.core.text import printable
from resultstore.core.values import flatten
from resultstore.db.dialect import literal
from resultstore.errors import InvalidValueError
from resultstore.query.trials import trial_rows
from resultstore.render.fitting import paragraphs, terminal_width
from resultstore.render.shortening import told_apart
from resultstore.storage.names import CONFIG_PREFIX
from resultstore.store import Store

TrialsArgument = Annotated[
    list[str] | None, typer.Argument(help="Default: all of --experiment or --where.", autocompletion=trial_names)
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]

Found = list[tuple[str, str, str]]  # Each trial's experiment, name and status.


def tag(
    trial: Annotated[
        str | None, typer.Argument(help="A trial's name. Leave it out with --where.", autocompletion=trial_names)
    ] = None,
    tags: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Tags to set.")] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="KEY", help="A tag to remove. May be repeated.")] = None,
    store: options.Store = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    yes: YesOption = False,
) -> None:
    """Set, remove or show tags."""
    if where is not None and trial is not None:
        tags = [trial, *(tags or ())]
        trial = None
    changes: dict[str, str | None] = dict.fromkeys(remove or ())
    for given in tags or ():
        key, equals, changes[key] = given.partition("=")
        if not equals:
            raise InvalidValueError(f"Write a tag as KEY=VALUE, such as {key}=yes. To remove one, use --remove {key}.")
    if trial is None and (where is None or not changes):
        raise InvalidValueError("Name a trial, or give --where and the tags, as in: --where 'loss > 9' diverged=yes")
    opened = (open_for_writing if changes else open_store)(store)
    if trial is None:
        if found := _agreed(opened, "tag", None, experiment, where, yes):
            opened.tag(None, changes, where=_exactly(found))
        print(f"Tagged {len(found)} trial(s).")
        return
    if changes:
        opened.tag(trial, changes, experiment)
    for key, value in opened.trial(trial, experiment).tags.items():
        print(printable(f"{key}={value}"))


def note(
    trial: options.TrialArgument,
    text: Annotated[str | None, typer.Argument(help="The note; '' removes it. Default: show it.")] = None,
    store: options.Store = None,
    experiment: options.Experiments = None,
) -> None:
    """Write or show a trial's note."""
    opened = (open_store if text is None else open_for_writing)(store)
    if text is not None:
        opened.note(trial, text, experiment)
    if written := opened.trial(trial, experiment).tags.get("note"):
        say(written)


def rename(
    trial: options.TrialArgument,
    name: Annotated[str, typer.Argument(help="Its new name.")],
    store: options.Store = None,
    experiment: options.Experiments = None,
) -> None:
    """Rename a trial."""
    open_for_writing(store).rename(trial, name, experiment)
    say(f"Renamed {trial!r} to {name!r}.")


def rename_experiment(
    old: Annotated[str, typer.Argument(help="An experiment's name.", autocompletion=experiment_names)],
    new: Annotated[str, typer.Argument(help="Its new name.")],
    store: options.Store = None,
) -> None:
    """Rename an experiment, and its wide views."""
    open_for_writing(store).rename_experiment(old, new)
    say(f"Renamed the experiment {old!r} to {new!r}.")


def move(
    to: Annotated[
        str,
        typer.Option(metavar="NAME", help="The experiment, which is made if need be.", autocompletion=experiment_names),
    ],
    trials: TrialsArgument = None,
    store: options.Store = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    yes: YesOption = False,
) -> None:
    """Move trials to another experiment."""
    opened = open_for_writing(store)
    found = _agreed(opened, "move", trials, experiment, where, yes)
    say(f"Moved {opened.move(to=to, where=_exactly(found)) if found else 0} trial(s) to {to!r}.")


def set_config(
    trial: options.TrialArgument,
    values: Annotated[
        list[str], typer.Argument(metavar="KEY=VALUE...", help="VALUE is JSON, such as 0.1, true or [1, 2], or text.")
    ],
    store: options.Store = None,
    experiment: options.Experiments = None,
) -> None:
    """Correct a trial's config values."""
    changes = dict(map(_config_change, values))
    opened = open_for_writing(store)
    before = flatten(opened.trial(trial, experiment).config)
    opened.set_config(trial, changes, experiment)
    after = flatten(opened.trial(trial, experiment).config)
    # As JSON, so that a number and the text of one can be told apart.
    was, now = ({key: json.dumps(json_safe(one[key]), ensure_ascii=False) for key in one} for one in (before, after))
    changed = [key for key in {**was, **now} if was.get(key) != now.get(key)]
    for key in changed:
        print(printable(f"{CONFIG_PREFIX}{key}: {was.get(key, '(not set)')} -> {now.get(key, '(not set)')}"))
    if not changed:
        print("The config has these values already.")


def set_status(
    trial: options.TrialArgument,
    status: Annotated[str, typer.Argument(metavar="STATUS", help=f"One of {', '.join(END_STATUSES)}.")],
    store: options.Store = None,
    experiment: options.Experiments = None,
) -> None:
    """Correct a trial's status."""
    opened = open_for_writing(store)
    before = opened.trial(trial, experiment).status
    opened.set_status(trial, status, experiment)
    after = opened.trial(trial, experiment).status
    print(f"status: {before} -> {after}" if after != before else f"The status is {after} already.")


def archive(
    trials: TrialsArgument = None,
    store: options.Store = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    yes: YesOption = False,
) -> None:
    """Keep trials out of picks, rankings and plots."""
    opened = open_for_writing(store)
    found = _agreed(opened, "archive", trials, experiment, where, yes)
    print(f"Archived {opened.archive(where=_exactly(found)) if found else 0} trial(s).")


def unarchive(
    trials: TrialsArgument = None,
    store: options.Store = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    yes: YesOption = False,
) -> None:
    """Bring archived trials back."""
    opened = open_for_writing(store)
    found = _agreed(opened, "unarchive", trials, experiment, where, yes)
    print(f"Unarchived {opened.unarchive(where=_exactly(found)) if found else 0} trial(s).")


def delete(
    trials: TrialsArgument = None,
    store: options.Store = None,
    experiment: options.Experiments = None,
    where: options.Where = None,
    yes: YesOption = False,
) -> None:
    """Delete trials or an experiment for good."""
    opened = open_for_writing(store)
    found = _agreed(opened, "delete", trials, experiment, where, yes)
    # The experiment itself goes too, unless it has gained a trial while the question stood.
    if not trials and where is None and _exactly(_found(opened, None, experiment, None)) == _exactly(found):
        count = opened.delete(None, experiment)
    else:
        count = opened.delete(where=_exactly(found)) if found else 0
    print(f"Deleted {count} trial(s).")


def _agreed(
    store: Store, verb: str, trials: list[str] | None, experiment: list[str] | None, where: str | None, yes: bool
) -> Found:
    """The chosen trials. Unless they were named one by one and the change can be undone, they are shown first."""
    check_named(trials or None, experiment or None, where, verb)
    found = _found(store, trials, experiment, where)
    is_named = bool(trials) and where is None
    if found and not (is_named and (yes or verb != "delete")):
        losing = " with all their results" if verb == "delete" else ""
        complain(f"This will {verb} {len(found)} trial(s){losing}:\n{_listing(found, terminal_width())}")
        if not yes:
            typer.confirm("Go on? (--yes skips this question)", abort=True, err=True)
    return found


def _found(store: Store, trials: list[str] | None, experiment: list[str] | None, where: str | None) -> Found:
    with store.snapshot() as now:
        selection = now.select(experiment or None, where, trials or None)
        return [(selection.experiments[row.experiment_id], row.name, row.status) for row in trial_rows(selection)]


def _listing(found: Found, width: int | None) -> str:
    groups: dict[tuple[str, str], list[str]] = {}
    for experiment, name, status in found:
        groups.setdefault((printable(experiment), status), []).append(printable(name))
    lines = (
        f"  {len(names)} {status} in {experiment}: {', '.join(told_apart(names, width - 5) if width else names)}"
        for (experiment, status), names in groups.items()
    )
    return paragraphs("\n".join(lines), width)


def _exactly(found: Found) -> str:
    """A condition for these trials and no others, so that trials of several experiments take one transaction."""
    pairs = ", ".join(f"({literal(experiment)}, {literal(name)})" for experiment, name, _ in found)
    return f"(experiment, trial) IN (VALUES {pairs})"


def _config_change(given: str) -> tuple[str, Any]:
    key, equals, text = given.partition("=")
    if not key or not equals:
        raise InvalidValueError(f"Write a config value as KEY=VALUE, such as lr=0.01, not {given!r}.")
    try:
        return key, json.loads(text)
    except ValueError:
        pass
    if _looks_like_a_value(text):
        raise InvalidValueError(
            f"{text} is not JSON, and would be stored as text. Write it as true, null, 0.5 or "
            f"""["a", 1]; for text, add double quotes: '{key}={json.dumps(text)}'"""
        )
    return key, text


def _looks_like_a_value(text: str) -> bool:
    """Such as Python's True, None and .5, or a list with a slip in it."""
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text.lstrip().startswith(("[", "{", '"')) or text.lower().lstrip("+-") in ("nan", "inf")
    return True
