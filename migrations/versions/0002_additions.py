"""Add trial uids, edits, importers' state and rich values. Nothing is dropped or rebuilt."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table("_rs_format", _required("oldest_writer", sa.Text()), _required("lacks_chunks", sa.Boolean()))
    op.execute("INSERT INTO _rs_format VALUES ('0002', TRUE)")

    op.add_column("_rs_trial", sa.Column("uid", sa.Text(), nullable=False, server_default=""))
    op.add_column("_rs_trial", sa.Column("recency", INTEGER, nullable=False, server_default="0"))
    op.add_column("_rs_trial", sa.Column("opened_in", sa.Text()))
    op.add_column("_rs_trial", sa.Column("archived", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.execute(
        "UPDATE _rs_trial SET "
        "uid = (SELECT a.uid FROM _rs_attempt a WHERE a.trial_id = _rs_trial.id ORDER BY a.id LIMIT 1), "
        "recency = (SELECT max(a.id) FROM _rs_attempt a WHERE a.trial_id = _rs_trial.id)"
    )
    op.create_index("_rs_trial_uid_ix", "_rs_trial", ["uid"], unique=True)
    op.create_index("_rs_trial_requested_name_ix", "_rs_trial", ["requested_name", "recency"])

    op.add_column("_rs_attempt", sa.Column("skew", INTEGER, nullable=False, server_default="0"))
    op.add_column("_rs_attempt", sa.Column("resume_cuts", sa.Text()))
    op.add_column("_rs_attempt", sa.Column("superseded_cuts", sa.Text()))
    op.add_column("_rs_attempt", sa.Column("sealed_seq", INTEGER, nullable=False, server_default="0"))
    op.add_column("_rs_attempt", sa.Column("loose", INTEGER, nullable=False, server_default="0"))
    op.add_column("_rs_attempt", sa.Column("loose_step", INTEGER))
    op.add_column("_rs_attempt", sa.Column("loose_mark", INTEGER, nullable=False, server_default="0"))

    _create_table_of_trials(
        "_rs_chunk",
        ["position", "first_seq"],
        *(sa.Column(name, INTEGER, autoincrement=False, nullable=False) for name in ("position", "first_seq")),
        *(sa.Column(name, INTEGER, nullable=False) for name in ("length", "kinds")),
        *(sa.Column(name, INTEGER) for name in ("attempt_id", "attempt", "last_seq", "low_step", "high_step")),
        *(sa.Column(name, sa.LargeBinary()) for name in ("places", "slots", "types")),
        sa.Column("numbers", sa.LargeBinary(), nullable=False),
    )

    _create_table_of_trials(
        "_rs_source",
        ["key"],
        sa.Column("key", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
    )
    op.create_index("_rs_source_key_ix", "_rs_source", ["key"])
    _create_table_of_trials(
        "_rs_edit",
        ["field"],
        sa.Column("field", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.Column("updated_at", INTEGER, nullable=False),
    )

    op.create_table(
        "_rs_attachment",
        *(_required(name, INTEGER) for name in ("id", "trial_id", "attempt_id", "attempt", "event", "logged_at")),
        sa.Column("step", INTEGER),
        sa.Column("seq", INTEGER),
        _required("key", sa.Text()),
        _required("position", INTEGER),
        _required("kind", sa.Text()),
        sa.Column("caption", sa.Text()),
        _required("media_type", sa.Text()),
        sa.Column("size", INTEGER),
        sa.Column("sha256", sa.Text()),
        sa.Column("path", sa.Text()),
        _required("superseded", sa.Boolean()),
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name="_rs_attachment_trial_id_fk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="_rs_attachment_pk"),
    )
    for columns in (["trial_id", "step"], ["sha256"]):
        op.create_index(f"_rs_attachment_{columns[0]}_ix", "_rs_attachment", columns)
    for table, key, value in (
        ("_rs_content", "sha256", _required("data", sa.LargeBinary())),
        ("_rs_saved_view", "name", _required("state", sa.Text())),
    ):
        op.create_table(table, _required(key, sa.Text()), value, sa.PrimaryKeyConstraint(key, name=f"{table}_pk"))


def _required(name: str, kind: sa.types.TypeEngine[Any]) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _create_table_of_trials(name: str, key: list[str], *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        name,
        sa.Column("trial_id", INTEGER, nullable=False),
        *columns,
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name=f"{name}_trial_id_fk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("trial_id", *key, name=f"{name}_pk"),
    )
