"""Keep the dashboard's saved views pointing at their experiment."""

from urllib.parse import quote_plus, unquote_plus

from sqlalchemy import Connection, select, update

from resultstore.storage.models import saved_views

_FIELD = "experiment="


def follow_experiment(conn: Connection, old: str, new: str) -> None:
    """A view's state is a query string."""

    def followed(part: str) -> str:
        start, field, name = part.partition(_FIELD)
        is_old = field and start in ("", "#") and unquote_plus(name) == old
        return start + field + quote_plus(new, safe="/", errors="replace") if is_old else part

    for name, state in conn.execute(select(saved_views)).all():
        if (changed := "&".join(map(followed, state.split("&")))) != state:
            conn.execute(update(saved_views).where(saved_views.c.name == name).values(state=changed))
