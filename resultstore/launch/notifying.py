"""Send a store's alerts through Apprise, from a thread that no training waits for."""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from resultstore.core.masking import given_secrets
from resultstore.core.pacing import rest_after
from resultstore.core.text import printable, shortened
from resultstore.core.wording import counted
from resultstore.errors import InvalidValueError, MissingExtraError, NotFoundError, ResultStoreError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from resultstore.admin.alerts import Choose
    from resultstore.query.alerts import Listed

LOOK_SECONDS, _LONGEST_PAUSE = 2.0, 300.0
_ANSWER_SECONDS = 30.0  # Apprise's own 4 s would take a slow server for a failed one, and repeat the message.
_LAST_TRIES, _RETRY_SECONDS = 3, 1.0
_MOST_LINES, _LINE, _TITLE = 10, 300, 150
_TYPES = {"ERROR": "failure", "WARN": "warning", "INFO": "info"}
_NO_CHATS = ("NotifyEmail", "NotifyForm", "NotifyJSON", "NotifyXML")
_CHAT_MARKUP = re.compile(r"(?<!\w)@(?=\S)|\](?=\()|<(?=\S)")  # The starts of mentions and links.


class Destination:
    """Any of Apprise's URLs, or several. None of them is ever stored or shown."""

    def __init__(self, url: str) -> None:
        try:
            import apprise
        except ImportError as error:
            raise MissingExtraError.of("Sending alerts", "notify") from error
        given_secrets.add(url)
        self._services: list[Any] = []
        if not (parsed := apprise.Apprise()).add(url):
            raise InvalidValueError(
                "The URL to notify is none that Apprise knows. Give one such as slack://TOKEN_A/TOKEN_B/TOKEN_C, "
                "ntfy://TOPIC or, for a webhook of your own, jsons://HOST/PATH."
            )
        for service in parsed:
            if "rto=" not in url:
                service.socket_read_timeout = _ANSWER_SECONDS
            self._services.append((apprise.Apprise(service), type(service).__name__ not in _NO_CHATS))

    def send(self, title: str, body: str, level: str) -> bool:
        """Whether any service took it."""
        taken = []
        for sender, is_chat in self._services:
            # Apprise escapes text for the services that it knows to render it. A space of no width stops the others.
            texts = [_CHAT_MARKUP.sub("\\g<0>\u200b", text) if is_chat else text for text in (body, title)]
            taken.append(bool(sender.notify(*texts, _TYPES[level], body_format="text", interpret_escapes=False)))
        return any(taken)


def line_of(alert: "Listed") -> str:
    place = "/".join(filter(None, (alert.experiment, alert.trial)))
    return printable(": ".join(filter(None, (place, alert.title, " ".join(alert.text[: 4 * _LINE].split())))))


def _about(conn: "Connection", alert: "Listed") -> str:
    """What someone away from the store would ask next: a sweep's best trial, or a trial's config and step."""
    from resultstore.query.configs import described
    from resultstore.query.filters import chosen_trials
    from resultstore.query.trials import load_trials
    from resultstore.sweeps import outcomes, planning

    with suppress(NotFoundError):  # It has been renamed since.
        chosen = chosen_trials(conn, alert.trial, alert.experiment, None)
        if alert.trial is None:
            return outcomes.best_in_words(chosen, planning.sweep_of(conn, *chosen.experiments))
        (trial,) = load_trials(chosen).values()
        step = "" if trial.last_step is None else f"last step {trial.last_step}"
        return f"({details})" if (details := "; ".join(filter(None, (described(trial.evaluated_params), step)))) else ""
    return ""


def message_of(alerts: "Sequence[Listed]", about: "Callable[[Listed], str]") -> tuple[str, str, str]:
    """The title, body and level of one message for them all. A sweep's end comes first, and then the gravest."""
    level = min((alert.level for alert in alerts), key=list(_TYPES).index)
    shown = sorted(alerts, key=lambda alert: (alert.kind != "sweep", list(_TYPES).index(alert.level)))[:_MOST_LINES]
    lines = [shortened(text, _LINE) for alert in shown for text in (line_of(alert), printable(about(alert))) if text]
    if len(alerts) > len(shown):
        lines.append(f"And {len(alerts) - len(shown):,} more. List them with `resultstore alerts`.")
    kinds = ", ".join(kind for kind, _ in Counter(alert.kind for alert in alerts).most_common())
    title = line_of(alerts[0]._replace(text="")) if len(alerts) == 1 else f"{counted(len(alerts), 'alert')}: {kinds}"
    return shortened(title, _TITLE), "\n".join(lines), level


class Notifier:
    def __init__(self, to: Destination, store: str | None, choose: "Choose", say: Callable[[str], object]) -> None:
        self._to, self._store, self._choose, self._say = to, store, choose, say
        self._problem: str | None = None
        self._is_upgraded = False

    def send_unsent(self) -> int | None:
        """Returns how many were sent, or None if that failed."""
        from resultstore.admin import access, alerts
        from resultstore.db.location import locate
        from resultstore.query import secrets

        try:
            with closing(access.open_existing(locate(self._store))) as database:
                if self._is_upgraded:
                    access.recover(database, LOOK_SECONDS)
                else:
                    access.before_writing(database)
                    self._is_upgraded = True
                if held := alerts.hold_unsent(database, self._choose):
                    is_sent = False
                    try:
                        with database.read() as conn:
                            secrets.mask_on(conn)
                            message = message_of(held, partial(_about, conn))
                        is_sent = self._to.send(*message)
                    finally:
                        alerts.release(database, held, is_sent)
                    if not is_sent:
                        raise ResultStoreError("The service did not take them. Check that it is up, and its URL.")
        except FileNotFoundError:  # The first logger has yet to make the store.
            return 0
        except ResultStoreError as error:
            if str(error) != self._problem:
                self._say(f"warning: Alerts could not be sent, and will be tried again. {error}")
            self._problem = str(error)
            return None
        self._problem = None
        return len(held)

    def send_the_rest(self) -> bool:
        for pause in (*[_RETRY_SECONDS] * (_LAST_TRIES - 1), 0):
            began = time.monotonic()
            if self.send_unsent() is not None:
                return True
            if time.monotonic() - began > LOOK_SECONDS:
                break
            time.sleep(pause)
        return False

    @contextmanager
    def in_background(self) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=self._follow, args=(stop,), name="resultstore alerts", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
        thread.join()

    def _follow(self, stop: threading.Event) -> None:
        """While alerts keep coming, or keep failing, each pause is twice the last, and their messages grow instead."""
        pause = rest = LOOK_SECONDS
        while not stop.wait(max(pause, rest)):
            began = time.thread_time()
            pause = LOOK_SECONDS if self.send_unsent() == 0 else min(2 * pause, _LONGEST_PAUSE)
            rest = min(rest_after(time.thread_time() - began), _LONGEST_PAUSE)
