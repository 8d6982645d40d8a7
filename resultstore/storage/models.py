"""The private tables, with `packed.py` and `tables/layout.py`. Times here are microseconds since 1970."""

from typing import Any, cast

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Dialect,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    event,
    false,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from resultstore.core.cells import escape, unescape
from resultstore.core.packing import pack, unpack
from resultstore.db import dialect
from resultstore.storage.conditions import ENDS_BADLY

PREFIX = "_rs_"

ID = BigInteger().with_variant(Integer, "sqlite")
CLUSTERED: dict[str, Any] = {"sqlite_with_rowid": False}


class FreeText(TypeDecorator[str]):
    """Any Python string, NUL and lone surrogates included."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and escape(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and unescape(value)


class Packed(TypeDecorator[Any]):
    """A plain value, as MessagePack. A change is seen only if a new value is assigned."""

    impl = LargeBinary
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes | None:
        return None if value is None else pack(value)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> Any:
        return value and unpack(value)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pk",
            "fk": "%(table_name)s_%(column_0_name)s_fk",
            "uq": "%(table_name)s_%(column_0_name)s_uq",
            "ix": "%(table_name)s_%(column_0_name)s_ix",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        int: ID,
        float: Double,
        str: FreeText,
        bytes: LargeBinary,
    }


def owner_column(table: str, primary_key: bool = False) -> Mapped[int]:
    return mapped_column(ForeignKey(f"{PREFIX}{table}.id", ondelete="CASCADE"), primary_key=primary_key)


def key_column() -> Mapped[Any]:
    return mapped_column(primary_key=True, autoincrement=False)


class Experiment(Base):
    __tablename__ = "_rs_experiment"

    id: Mapped[int] = mapped_column(primary_key=True)
    uid: Mapped[str]  # SQLite reuses the id of a deleted row, so caches go by this.
    name: Mapped[str] = mapped_column(unique=True)
    key_revision: Mapped[int]  # Counts changes to its keys.
    view_revision: Mapped[int | None]  # The key revision of its wide views; NULL if it is to have none.
    progress_view: Mapped[str | None]
    trials_view: Mapped[str | None]
    driver: Mapped[str | None]  # JSON as Python writes it: what an imported sweep's driver recorded.


class Trial(Base):
    __tablename__ = "_rs_trial"
    __table_args__ = (
        UniqueConstraint("name", "experiment_id"),
        Index(None, "experiment_id", "requested_name"),
        Index(None, "requested_name", "recency"),
        Index(None, "status", "experiment_id", "started_at"),  # The queue. Format 0002 lacks it.
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    experiment_id: Mapped[int] = owner_column("experiment")
    name: Mapped[str]
    requested_name: Mapped[str]  # `a`, for a trial that had to be named `a-2`.
    status: Mapped[str]
    silent_status: Mapped[str]  # Its status once `heartbeat_at` is stale.
    heartbeat_at: Mapped[int | None]
    started_at: Mapped[int]
    updated_at: Mapped[int]
    epoch: Mapped[int]  # Never changes.
    revision: Mapped[str]  # Changes with every write to its summaries.
    num_attempts: Mapped[int]
    num_results: Mapped[int]
    num_failures: Mapped[int]
    last_seq: Mapped[int]
    last_attempt: Mapped[int]  # The latest generation with results, and its highest step.
    last_step: Mapped[int | None]
    config_number: Mapped[int]
    merged_name: Mapped[str | None]  # Its name in the store that it was first merged from.
    source_id: Mapped[str | None]  # Its id in the tool that it was imported from.
    logdir: Mapped[str | None]
    # The uid of the trial's first attempt. It survives renames, and is the same in every store that has the trial.
    uid: Mapped[str] = mapped_column(server_default="", unique=True, index=True)
    recency: Mapped[int] = mapped_column(server_default="0")  # Orders trials of one requested_name by last write.
    opened_in: Mapped[str | None]  # For a renamed or moved trial, the experiment that its loggers name.
    archived: Mapped[bool] = mapped_column(server_default=false())


class Attempt(Base):
    """One stream of events: a `run`, a run's forked `child`, or a late addition, stored as `note`.

    A late addition borrows the number of the attempt that it adds to, and appears in no view.
    """

    __tablename__ = "_rs_attempt"
    __table_args__ = (Index(None, "trial_id", "number"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    uid: Mapped[str] = mapped_column(unique=True)
    trial_id: Mapped[int] = owner_column("trial")
    number: Mapped[int]
    kind: Mapped[str]
    applied: Mapped[int]  # The sequence number of its latest event in the store.
    status: Mapped[str]
    ended_by: Mapped[str | None]
    started_at: Mapped[int]
    heartbeat_at: Mapped[int]
    ended_at: Mapped[int | None]
    base_step: Mapped[int | None]  # Where its implicit steps started from.
    previous_step: Mapped[int | None]
    resume_from: Mapped[int | None]
    replaces: Mapped[bool]
    superseded_after: Mapped[int | None]  # A later attempt superseded its results past this step.
    host: Mapped[str | None]
    pid: Mapped[int | None]
    rank: Mapped[int | None]
    command: Mapped[str | None]
    cwd: Mapped[str | None]
    git_commit: Mapped[str | None]
    git_dirty: Mapped[bool | None]
    job_id: Mapped[str | None]
    skew: Mapped[int] = mapped_column(server_default="0")  # Added to its times, it gives the store's clock.
    # JSON lists of the cuts by key that stand beside `resume_from` and `superseded_after`.
    resume_cuts: Mapped[str | None]
    superseded_cuts: Mapped[str | None]
    # Results up to `sealed_seq` are in chunks. The `loose` columns describe the later, unchunked results: their count,
    # their lowest step, and a mark that changes whenever they do. Superseded results count as neither.
    sealed_seq: Mapped[int] = mapped_column(default=0, server_default="0")
    loose: Mapped[int] = mapped_column(default=0, server_default="0")
    loose_step: Mapped[int | None]
    loose_mark: Mapped[int] = mapped_column(default=0, server_default="0")


class Opening(Base):
    """What an attempt asked for, and what it turned out to be. Format 0002 lacks this table.

    An attempt that was imported, or that such a release stored, has no row, or one with no `if_exists`.
    """

    __tablename__ = "_rs_opening"

    attempt_id: Mapped[int] = owner_column("attempt", primary_key=True)
    attempt: Mapped[Attempt] = relationship()
    if_exists: Mapped[str | None]
    stated_role: Mapped[str | None]
    joins: Mapped[str | None]  # The uid of an earlier attempt of its launch.
    job: Mapped[str | None]  # What the ranks of one launch have in common.
    claim: Mapped[str | None]  # The uid of the attempt that claimed the trial for it.
    # The other fields of its `Started` that choose a trial; and its first changes of config, as it gave them.
    request: Mapped[Any] = mapped_column(Packed, nullable=True, deferred=True)
    later_config: Mapped[Any] = mapped_column(Packed, nullable=True, deferred=True)
    # The event that first gave a step, and that which first named a checkpoint. Each is 0 if no result came before.
    counted_until: Mapped[int | None]
    resumed_at: Mapped[int | None]
    finals: Mapped[Any] = mapped_column(Packed, nullable=True)  # By key, the step and event of its latest final score.
    # A `KeyUse` for each key, as of the event `keys_until`. Kept only where a role depends on it.
    keys: Mapped[Any] = mapped_column(Packed, nullable=True)
    keys_until: Mapped[int | None]
    role: Mapped[str]
    generation: Mapped[int]  # Orders attempts for "last". Those that overlap share one, with their follow-ups.
    redoes: Mapped[Any] = mapped_column(Packed, nullable=True)  # By key, the step that it went back to, unannounced.
    follows: Mapped[int]  # How many attempts had stopped when it started.
    # Pairs of the trial's `last_seq` and a step. Up to then, it amended stored results from that step on.
    amended: Mapped[Any] = mapped_column(Packed, nullable=True)


class Supersession(Base):
    """Why a result or an attachment is superseded, so that this can be undone. Format 0002 lacks this table.

    A value that its own logger wrote over has no row.
    """

    __tablename__ = "_rs_supersession"
    __table_args__ = (Index(None, "trial_id", "step", "seq"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    trial_id: Mapped[int] = owner_column("trial")
    step: Mapped[int]
    seq: Mapped[int | None]
    attachment_id: Mapped[int | None]
    whole_seq: Mapped[int | None]  # For values that were given again, the result that they were logged in.
    by_attempt_id: Mapped[int]
    at: Mapped[int]  # By the store's clock.


class Fork(Base):
    """Where a trial branched from another. Format 0002 lacks this table."""

    __tablename__ = "_rs_fork"

    trial_id: Mapped[int] = owner_column("trial", primary_key=True)
    parent_attempt: Mapped[str | None] = mapped_column(index=True)  # Its uid. NULL until the parent has arrived.
    parent_name: Mapped[str]  # As it was given.
    is_source_id: Mapped[bool]  # Whether that name is the parent's id in another tool.
    step: Mapped[int]
    at: Mapped[int]  # By the store's clock.


class Key(Base):
    """A key of results (`is_param` false) or of configs. Its slot is `position % 32` of block `position / 32`."""

    __tablename__ = "_rs_key"
    __table_args__ = (UniqueConstraint("name", "experiment_id", "is_param"), CLUSTERED)

    experiment_id: Mapped[int] = owner_column("experiment", primary_key=True)
    is_param: Mapped[bool] = key_column()
    position: Mapped[int] = mapped_column(Integer, primary_key=True, autoincrement=False)
    name: Mapped[str]
    column_name: Mapped[str | None]  # In the wide views.
    kinds: Mapped[int]
    revision: Mapped[int]


class Summary(Base):
    """The aggregates of one key in one trial, over the results that are not superseded."""

    __tablename__ = "_rs_summary"
    __table_args__ = (Index(None, "trial_id"), CLUSTERED)  # A partial index: see below. Format 0002 lacks it.

    trial_id: Mapped[int] = owner_column("trial", primary_key=True)
    position: Mapped[int] = key_column()
    has_numbers: Mapped[bool]
    count: Mapped[int]
    total: Mapped[float | None]
    residue: Mapped[float]  # What rounding took from `total`.
    mean: Mapped[float | None]
    min: Mapped[float | None]
    min_step: Mapped[int | None]
    max: Mapped[float | None]
    max_step: Mapped[int | None]
    last_attempt: Mapped[int]
    last_step: Mapped[int]
    value: Mapped[float | None]  # The last value's cell.
    text: Mapped[str | None]
    type: Mapped[str]
    exact: Mapped[bytes | None]


class Config(Base):
    __tablename__ = "_rs_config"

    trial_id: Mapped[int] = owner_column("trial", primary_key=True)
    number: Mapped[int] = key_column()
    attempt_id: Mapped[int]
    event: Mapped[int]
    logged_at: Mapped[int]
    from_step: Mapped[int]
    digest: Mapped[str] = mapped_column(index=True)
    json: Mapped[str]
    exact: Mapped[bytes | None]


class Param(Base):
    """One value of a trial's current config."""

    __tablename__ = "_rs_param"
    __table_args__ = CLUSTERED

    trial_id: Mapped[int] = owner_column("trial", primary_key=True)
    position: Mapped[int] = key_column()
    value: Mapped[float | None]
    text: Mapped[str | None]
    type: Mapped[str]
    exact: Mapped[bytes | None]


class ConfigGroup(Base):
    """Which trials have a config like this one's: see `config_groups.py`. Format 0002 lacks this table."""

    __tablename__ = "_rs_config_group"

    trial_id: Mapped[int] = owner_column("trial", primary_key=True)
    config_number: Mapped[int]  # The row is outdated unless this is the trial's own.
    digest: Mapped[str]
    free: Mapped[str]  # A JSON list.


class ParamChange(Base):
    __tablename__ = "_rs_param_change"
    __table_args__ = CLUSTERED

    trial_id: Mapped[int] = owner_column("trial", primary_key=True)
    position: Mapped[int] = key_column()
    config_number: Mapped[int] = key_column()
    from_step: Mapped[int]
    value: Mapped[float | None]
    text: Mapped[str | None]
    type: Mapped[str]


class Tag(Base):
    """A removed tag stays with no value, so that a merge cannot bring it back."""

    __tablename__ = "_rs_tag"
    __table_args__ = (Index(None, "key"), CLUSTERED)

    trial_id: Mapped[int] = owner_column("trial", primary_key=True)
    key: Mapped[str] = key_column()
    value: Mapped[str | None]
    updated_at: Mapped[int]


class AttemptTag(Base):
    """An attempt's own latest change to a tag, in a trial that has several attempts. Format 0002 lacks this table."""

    __tablename__ = "_rs_attempt_tag"
    __table_args__ = CLUSTERED

    trial_id: Mapped[int] = owner_column("trial", primary_key=True)
    key: Mapped[str] = key_column()
    attempt_id: Mapped[int] = key_column()
    value: Mapped[str | None]
    updated_at: Mapped[int]


class Edit(Base):
    """A user's latest change to one field of a trial. It is kept so that the later of two wins in a merge."""

    __tablename__ = "_rs_edit"

    trial_id: Mapped[int] = owner_column("trial", primary_key=True)
    field: Mapped[str] = key_column()
    value: Mapped[bytes]  # MessagePack.
    updated_at: Mapped[int]


class Source(Base):
    """What an importer remembers of the files that a trial came from."""

    __tablename__ = "_rs_source"
    __table_args__ = (Index(None, "key"),)

    trial_id: Mapped[int] = owner_column("trial", primary_key=True)
    key: Mapped[str] = key_column()
    state: Mapped[str]


class LogEntry(Base):
    """An `error`, a `message`, a `rewind`, a `console` line, or a `system` sample as JSON.

    A message with a `type` is an alert, and that is its title.
    """

    __tablename__ = "_rs_remark"
    __table_args__ = (Index(None, "trial_id", "kind"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    trial_id: Mapped[int] = owner_column("trial")
    kind: Mapped[str]
    attempt_id: Mapped[int]
    attempt: Mapped[int]
    event: Mapped[int]
    logged_at: Mapped[int]
    step: Mapped[int | None]
    level: Mapped[int | None]
    type: Mapped[str | None]
    message: Mapped[str | None]
    traceback: Mapped[str | None]


class Attachment(Base):
    """A rich value of a result or, with no `seq`, of a step or an attempt."""

    __tablename__ = "_rs_attachment"
    __table_args__ = (
        Index(None, "trial_id", "step"),
        Index(None, "sha256"),
        Index(None, "kind", "trial_id", "key", "step"),  # Format 0002 lacks it.
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    trial_id: Mapped[int] = owner_column("trial")
    attempt_id: Mapped[int]
    attempt: Mapped[int]
    event: Mapped[int]
    logged_at: Mapped[int]
    step: Mapped[int | None]
    seq: Mapped[int | None]
    key: Mapped[str]
    position: Mapped[int]  # Among the attachments of one value.
    kind: Mapped[str]
    caption: Mapped[str | None]
    media_type: Mapped[str]
    size: Mapped[int | None]
    sha256: Mapped[str | None]
    path: Mapped[str | None]
    superseded: Mapped[bool]  # Only where `seq` is NULL. Otherwise the result's row has the flag.
    stamp: Mapped[str | None]  # Tells whether a reference's file has changed. Format 0002 lacks it.


class Content(Base):
    __tablename__ = "_rs_content"

    sha256: Mapped[str] = key_column()
    data: Mapped[bytes]


class SavedView(Base):
    """A state of the dashboard, under a name."""

    __tablename__ = "_rs_saved_view"

    name: Mapped[str] = key_column()
    state: Mapped[str]


class Setting(Base):
    """Format 0002 lacks this table."""

    __tablename__ = "_rs_setting"
    __table_args__ = CLUSTERED

    name: Mapped[str] = key_column()
    value: Mapped[str]


class Sweep(Base):
    """What an experiment's trials are planned from. Format 0002 lacks this table."""

    __tablename__ = "_rs_sweep"

    experiment_id: Mapped[int] = owner_column("experiment", primary_key=True)
    definition: Mapped[str]  # JSON, in W&B's format.
    method: Mapped[str]
    cap: Mapped[int | None]  # The most trials to plan.
    planned: Mapped[int]
    draws: Mapped[int]  # Of configs, also those that were drawn twice and not planned.
    is_drawing: Mapped[bool]  # Whether a worker that finds nothing waiting plans another trial.
    has_reached_target: Mapped[bool]


class Alert(Base):
    """An alert that someone has seen, and may have sent. Format 0002 lacks this table."""

    __tablename__ = "_rs_alert"

    key: Mapped[str] = key_column()  # The same for everyone who finds the alert.
    experiment_id: Mapped[int | None] = mapped_column(ForeignKey("_rs_experiment.id", ondelete="CASCADE"))  # Or:
    trial_id: Mapped[int | None] = mapped_column(ForeignKey("_rs_trial.id", ondelete="CASCADE"), index=True)
    logged_at: Mapped[int]
    kind: Mapped[str]
    level: Mapped[int]
    title: Mapped[str]
    text: Mapped[str]
    held_until: Mapped[int | None]  # By a process that is sending it.
    sent_at: Mapped[int | None]


class AlertRule(Base):
    """A condition that raises an alert for each trial that meets it. Format 0002 lacks this table."""

    __tablename__ = "_rs_alert_rule"

    id: Mapped[int] = mapped_column(primary_key=True)
    experiment_id: Mapped[int | None] = mapped_column(ForeignKey("_rs_experiment.id", ondelete="CASCADE"))  # Or all.
    condition: Mapped[str]


# One row: the oldest revision whose code may use this store, and whether old results still wait for chunks.
formats = Table(
    "_rs_format",
    Base.metadata,
    Column("oldest_writer", Text, nullable=False),
    Column("lacks_chunks", Boolean, nullable=False),
)


def table_of(model: type[Base]) -> Table:
    return cast(Table, model.__table__)


# For Core queries, which compile in a fraction of the time that the ORM's take.
experiments, trials, attempts, keys = map(table_of, (Experiment, Trial, Attempt, Key))
summaries = table_of(Summary)
configs, config_groups, params, param_changes = map(table_of, (Config, ConfigGroup, Param, ParamChange))
tags, edits, sources, log_entries = map(table_of, (Tag, Edit, Source, LogEntry))
attachments, contents, saved_views, settings = map(table_of, (Attachment, Content, SavedView, Setting))
openings, supersessions, forks, attempt_tags = map(table_of, (Opening, Supersession, Fork, AttemptTag))
sweeps, alerts, alert_rules = map(table_of, (Sweep, Alert, AlertRule))


@event.listens_for(summaries, "before_create")
def _index_only_bad_ends(table: Table, conn: Connection, **_: object) -> None:
    """Declared with `postgresql_where`, the index would make every process import that dialect."""
    (index,) = table.indexes
    index.dialect_kwargs[f"{conn.dialect.name}_where"] = text(ENDS_BADLY.replace("x.", ""))


def has_format_0003(conn: Connection) -> bool:
    """A store of format 0002 is used as it is, without the tables and columns that it lacks."""
    return dialect.has_table(conn, settings.name)
