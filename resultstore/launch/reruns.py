"""`resultstore rerun`: find what a trial ran, lay that code out in a git worktree, and start it there."""

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, func, select

from resultstore.core.masking import MASK
from resultstore.core.statuses import TRAINING
from resultstore.errors import InvalidValueError, NotFoundError
from resultstore.journal.events import RUN
from resultstore.loggers import claims
from resultstore.loggers.monitors.code import packages
from resultstore.loggers.provenance import GIT
from resultstore.query.selection import Names, TrialRef
from resultstore.query.sweeps import planned_config
from resultstore.query.trial_details import records
from resultstore.storage import models
from resultstore.storage.names import COMMAND_KEY, DIFF_KEY, PACKAGES_KEY
from resultstore.store import Store

_NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")
_PATH = r"""[^\s:,;'"]*"""  # How one goes on.
_COMMIT = re.compile(r"[0-9a-f]{40,64}")
_WORKER = re.compile(r"multiprocessing|loky|ray/_private|submitit")  # In a command that nobody typed.
_INTERACTIVE = re.compile(r"ipykernel|colab_kernel|python[\d.]*(?: -i?)?$")
_MASKED_CODE = re.compile(rb"""(?m)^\+.*(?:["']\*\*\*["']|[:=] ?\*\*\*(?!\*))""")


@dataclass
class Rerun:
    trial: TrialRef
    commit: str
    diff: bytes
    top: Path  # The repository's folder, as it was named then.
    repository: Path  # Where the commit is now.
    folder: Path  # Where the command started, from the top.
    command: list[str]
    notes: list[str]
    sweep_values: dict[str, Any] | None  # What an agent gave its `wandb.config`.

    @property
    def has_secret(self) -> bool:
        return any(MASK in word for word in self.command)

    def check_out(self, into: Path) -> None:
        if into.exists() and (not into.is_dir() or any(into.iterdir())):
            raise InvalidValueError(f"{into} exists already. Give --into a new or empty folder.")
        _git(self.repository, *_NO_HOOKS, "worktree", "add", "--detach", str(into), self.commit)
        try:
            if self.diff:
                _git(into, "apply", "--whitespace=nowarn", given=self.diff)
        except InvalidValueError as error:
            self.remove(into)
            raise InvalidValueError(
                f"The uncommitted changes of trial {self.trial.name!r} do not apply to its commit, as when they were "
                f"cut short, or hold a binary file or a masked secret. See them with `resultstore files`. {error}"
            ) from None
        (into / self.folder).mkdir(parents=True, exist_ok=True)

    def remove(self, into: Path) -> None:
        _git(self.repository, "worktree", "remove", "--force", str(into))

    def command_in(self, into: Path) -> list[str]:
        """Paths into the repository lead into the worktree, but for a program that only the repository has."""

        def moved(path: re.Match[str]) -> str:
            ways = (Path(way) for way in (path[0], os.path.realpath(path[0])))
            inside = (
                way.relative_to(top) for way in ways for top in (self.top, self.repository) if way.is_relative_to(top)
            )
            return next((str(into / rest) + os.sep * path[0].endswith(os.sep) for rest in inside), path[0])

        whole = re.compile(rf"(?<![\w./:-])(?:{re.escape(str(self.top))}(?![\w.-])|/){_PATH}")
        program, *arguments = (whole.sub(moved, word) for word in self.command)
        if os.sep in program and not (into / self.folder / program).exists():
            program = str(self.top / self.folder / self.command[0])  # As in .venv/bin/python.
        return [program, *arguments]

    def variables(self, into: Path) -> dict[str, str]:
        """The worktree comes before a project that was installed from the user's own folder with `pip install -e`."""
        given = [Path(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
        installed = [Path(folder) for folder in _installed_from(self.repository)]
        roots = [root for folder in installed for root in (folder / "src", folder) if root.is_dir()]
        moved = (
            into / one.relative_to(self.repository) if one.is_relative_to(self.repository) else one
            for one in given + roots
        )
        found = {"PYTHONPATH": os.pathsep.join(map(str, moved)), "PWD": str(into / self.folder)}
        found |= {} if self.sweep_values is None else {claims.VALUES: json.dumps(self.sweep_values)}
        return found | {"RESULTSTORE_WORKING_TREE": str(self.repository), "RESULTSTORE_WORKTREE": str(into)}


def find(store: Store, name: str, experiment: Names) -> Rerun:
    with store.snapshot() as now:
        trial = now.trial(name, experiment)
        conn = now.select().conn
        attempt, notes = _training(conn, trial)
        kept, values = _code_of(conn, trial, attempt["attempt"]), _sweep_values(conn, trial, attempt["attempt"])
        of_launch = kept.get(COMMAND_KEY)
        code = {key: store.read_attachment(sha256) for key, sha256 in kept.items()}
        about: dict[str, Any] = {}
        with suppress(KeyError, ValueError):  # Masking may have broken it.
            about = json.loads(code[COMMAND_KEY])
        its_trials = select(func.count(models.attachments.c.trial_id.distinct()))
        launched = conn.scalar(its_trials.where(models.attachments.c.sha256 == of_launch)) if of_launch else 0
    commit, command, folder = attempt["git_commit"], attempt["command"], about.get("folder") or attempt["cwd"]
    if not command or not folder:
        raise NotFoundError(f"Trial {name!r} has no stored command to run again. It may have been imported.")
    if not _COMMIT.fullmatch(commit or ""):
        raise NotFoundError(f"Trial {name!r} ran outside git, so its code is not known. In {folder}, it ran: {command}")
    if _INTERACTIVE.search(command):
        raise NotFoundError(
            f"Trial {name!r} ran in a notebook or at Python's prompt, so there is no script to run again."
        )
    is_worker = attempt["rank"] is not None or bool(_WORKER.search(command))
    if about.get("launch_command") and (launched == 1 or is_worker):
        command, folder = about["launch_command"], about["launch_folder"]
    elif is_worker:
        notes.append("This is the command of one rank or worker. Its launcher's is kept only under `resultstore run`.")
    if attempt["git_dirty"] and DIFF_KEY not in code:
        notes.append("It had uncommitted changes, which were not kept. `resultstore run` and code=True keep them.")
    if _MASKED_CODE.search(diff := code.get(DIFF_KEY, b"")):
        notes.append(f"Its uncommitted changes have {MASK} in place of a secret. Put it back before it runs.")
    repository = _repository_with(commit, folder, name)
    top = Path(about.get("repository") or repository)
    if not Path(folder).is_relative_to(top):
        raise NotFoundError(f"Trial {name!r} was started in {folder}, which is not within {top}. It ran: {command}")
    notes += _changed_packages(code.get(PACKAGES_KEY))
    folder = Path(os.path.normpath(folder)).relative_to(top)
    return Rerun(trial, commit, diff, top, repository, folder, shlex.split(command), notes, values)


def _training(conn: Connection, trial: TrialRef) -> tuple[dict[str, Any], list[str]]:
    """The attempt that the trial's results start with: a restart, but not a resume from a checkpoint."""
    whose, c = (trial.experiment, trial.name), models.attempts.c
    runs = set(conn.scalars(select(c.number).where(c.trial_id == trial.id, c.kind == RUN)))
    found = records(conn, "attempts", "*", whose, "ORDER BY attempt")  # Format 0002 has no roles.
    if not (found := [one for one in found if one["attempt"] in runs and one.get("role", TRAINING) == TRAINING]):
        raise NotFoundError(f"Trial {trial.name!r} has not trained, so there is nothing to run again.")
    ((first,),) = (row.values() for row in records(conn, "metrics", "min(attempt)", whose))
    chosen = [attempt for attempt in found if first is None or attempt["attempt"] <= first][-1:] or found[:1]
    # A writer that opens again keeps no code. In a container, each start may have one pid.
    process = itemgetter("host", "pid", "command", "git_commit")
    own = [one for one in found if one["attempt"] <= chosen[0]["attempt"] and process(one) == process(chosen[0])]
    attempt = next((one for one in reversed(own) if _code_of(conn, trial, one["attempt"])), chosen[0])
    is_resumed = any(one["command"] != attempt["command"] for one in found if one["attempt"] > chosen[0]["attempt"])
    return attempt, ["Later attempts trained it with other commands. This is the first."] * is_resumed


def _sweep_values(conn: Connection, trial: TrialRef, attempt: int) -> dict[str, Any] | None:
    own, lease = models.attempts, models.attempts.alias()
    claimed = select(own.c.host, own.c.pid, lease.c.host, lease.c.pid).select_from(own.join(models.openings))
    claimed = claimed.join(lease, lease.c.uid == models.openings.c.claim)
    its = own.c.trial_id == trial.id, own.c.number == attempt
    if not (models.has_format_0003(conn) and (found := conn.execute(claimed.where(*its)).first())):
        return None
    if found[:2] == found[2:]:
        raise NotFoundError(
            f"The command of trial {trial.name!r} is a worker, which would take other trials from the queue. "
            "To have it trained again, set its status to PENDING, and start a worker."
        )
    return planned_config(conn, trial.id)


def _code_of(conn: Connection, trial: TrialRef, attempt: int) -> dict[str, str]:
    rest = "AND attempt = :attempt AND key IN (:a, :b, :c) AND sha256 IS NOT NULL"
    keys = {"a": DIFF_KEY, "b": PACKAGES_KEY, "c": COMMAND_KEY}
    found = records(conn, "attachments", "key, sha256", (trial.experiment, trial.name), rest, attempt=attempt, **keys)
    return {one["key"]: one["sha256"] for one in found}


def _repository_with(commit: str, folder: str, name: str) -> Path:
    """The one that the trial ran in or, as on another machine, the one that the user is in."""
    looked = []
    for place in (next(one for one in (Path(folder), *Path(folder).parents) if one.is_dir()), Path.cwd()):
        with suppress(InvalidValueError):
            looked.append(top := Path(_git(place, "rev-parse", "--show-toplevel")))
            _git(top, "cat-file", "-e", f"{commit}^{{commit}}")
            return top
    if looked:
        raise NotFoundError(
            f"Trial {name!r} ran the commit {commit[:12]}, which is not in {looked[0]}. A rebase may have replaced it. "
            "Fetch it, or go to a clone that has it."
        )
    raise NotFoundError(f"Trial {name!r} ran in {folder}, which is in no git repository now. Go to a clone of it.")


def _changed_packages(stored: bytes | None) -> list[str]:
    if stored is None:
        return ["Its packages' versions were not kept."]
    then, now = _versions(stored.decode().split()), _versions(packages())
    changed = [name for name in then if now.get(name) != then[name]]
    changes = [f"  {name}: {then[name]} then, {now.get(name, 'absent')} now" for name in changed]
    return ["Packages that differ:", *changes] if changes else ["The packages that it had are the same here."]


def _versions(lines: list[str]) -> dict[str, str]:
    return dict(line.lower().partition("==")[::2] for line in lines)


def _installed_from(repository: Path) -> list[str]:
    from importlib.metadata import distributions
    from urllib.parse import unquote, urlparse

    origins = (json.loads(package.read_text("direct_url.json") or "{}") for package in distributions())
    folders = (unquote(urlparse(one["url"]).path) for one in origins if one.get("dir_info", {}).get("editable"))
    return [folder for folder in folders if Path(folder).is_relative_to(repository)]


def _git(folder: Path, *arguments: str, given: bytes = b"") -> str:
    if not shutil.which("git"):
        raise NotFoundError("`rerun` needs git, which is not on the PATH. Install it.")
    done = subprocess.run([*GIT, *arguments], cwd=folder, input=given, capture_output=True)
    if done.returncode:
        raise InvalidValueError(f"git said: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).strip("\n")
