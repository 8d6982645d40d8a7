"""The commands that redirect a script's logging. They import little, as the script waits for them."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from resultstore.cli.app import CommandEnded, complain
from resultstore.core import redirection
from resultstore.core.masking import Masker
from resultstore.errors import InvalidValueError
from resultstore.launch import running
from resultstore.launch.notifying import Destination, Notifier
from resultstore.launch.outcome import Attempt

if TYPE_CHECKING:
    from resultstore.admin.alerts import Choose

_NOTHING = "Nothing was logged on this machine while the command ran."
_FLAG = " It may need a flag to log to W&B or TensorBoard, such as --report_to wandb."
_DISABLED = " WANDB_MODE is disabled."

Store = Annotated[
    str | None,
    typer.Option(
        "--store",
        "-s",
        metavar="STORE",
        help="A file, its folder, or a URL. Default: RESULTSTORE_URL, else results.db.",
    ),
]
Experiment = Annotated[
    str | None,
    typer.Option("--experiment", "-e", metavar="NAME", help="Default: the W&B project, or the writer's parent folder."),
]
Notify = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="Send alerts to this Apprise URL, such as ntfy://TOPIC. Default: RESULTSTORE_NOTIFY."
    ),
]


def run(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND...", help="Such as: python train.py --lr 0.1")],
    store: Store = None,
    experiment: Experiment = None,
    notify: Notify = None,
) -> None:
    """Run any command, and store what it gives to W&B or TensorBoard."""
    destination, heard = destination_of(notify), dict[str, Attempt]()

    def its_trials(conn: Any) -> Any:
        from resultstore.launch.stored import trials_of

        return trials_of(conn, set(heard))

    with notifying(destination, store, its_trials):
        ran = run_and_report(command, store, experiment, heard=heard)
    if destination and ran.status and not any(one.trials for one in ran.stored):  # No trial has an alert for it.
        shown = shlex.join(Masker.of_process().arguments(command))
        destination.send("A command failed", f"It logged nothing, and ended with status {ran.status}: {shown}", "ERROR")
    raise CommandEnded(ran.status)


def env(store: Store = None, experiment: Experiment = None) -> None:
    """Print the variables that do the same for a whole shell: eval "$(resultstore env)"."""
    for name, value in redirection.variables(redirection.shared_store(store), redirection.Launch(experiment)).items():
        print(f"export {name}={shlex.quote(value)}")


def destination_of(notify: str | None, can_write: bool = True) -> Destination | None:
    if notify and not can_write:
        raise InvalidValueError("--notify marks alerts as sent, so it needs one store that it may change.")
    if not can_write:
        return None
    return Destination(url) if (url := notify or os.environ.get("RESULTSTORE_NOTIFY")) else None


@contextmanager
def notifying(to: Destination | None, store: str | None, choose: "Choose", must_send: bool = False) -> Iterator[None]:
    """Sends the chosen trials' alerts as they come, and the rest on leaving."""
    if not to:
        yield
        return
    notifier = Notifier(to, store, choose, complain)
    with notifier.in_background():
        yield
    if not notifier.send_the_rest():
        complain("Alerts wait in the store. Send them with: resultstore alerts --notify URL")
        if must_send:
            raise CommandEnded(1)


def run_and_report(command: list[str], store: str | None, experiment: str | None, **options: Any) -> running.Ran:
    try:
        ran = running.run(command, store, experiment, **options)
    except running.CannotStartError as error:
        complain(f"error: {error}")
        raise CommandEnded(error.status) from None
    with suppress(OSError):  # Its terminal may have gone.
        if ran.stored:
            from resultstore.launch.stored import described

            complain("resultstore: " + "\n".join(line for stored in ran.stored for line in described(stored)))
        elif ran.is_whole:
            advice = _DISABLED if os.environ.get("WANDB_MODE") == "disabled" else "" if ran.status else _FLAG
            complain(f"resultstore: {_NOTHING}{advice}")
    return ran
