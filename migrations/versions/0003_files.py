"""Add stamps, settings, histories, tables' rows, sweeps and alerts. Format 0002's releases go on writing to it."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def owner(
    table: str, column: str, parent: str, nullable: bool = False
) -> tuple[sa.Column[int], sa.ForeignKeyConstraint]:
    key = sa.ForeignKeyConstraint([column], [f"{parent}.id"], name=f"{table}_{column}_fk", ondelete="CASCADE")
    return sa.Column(column, ID, nullable=nullable), key


def upgrade() -> None:
    op.add_column("_rs_attachment", sa.Column("stamp", sa.Text()))
    op.create_table(
        "_rs_setting",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="_rs_setting_pk"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_opening",
        *owner("_rs_opening", "attempt_id", "_rs_attempt"),
        sa.Column("if_exists", sa.Text()),
        sa.Column("stated_role", sa.Text()),
        sa.Column("joins", sa.Text()),
        sa.Column("job", sa.Text()),
        sa.Column("claim", sa.Text()),
        sa.Column("request", sa.LargeBinary()),
        sa.Column("later_config", sa.LargeBinary()),
        sa.Column("counted_until", ID),
        sa.Column("resumed_at", ID),
        sa.Column("finals", sa.LargeBinary()),
        sa.Column("keys", sa.LargeBinary()),
        sa.Column("keys_until", ID),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("generation", ID, nullable=False),
        sa.Column("redoes", sa.LargeBinary()),
        sa.Column("follows", ID, nullable=False),
        sa.Column("amended", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("attempt_id", name="_rs_opening_pk"),
    )
    op.create_table(
        "_rs_supersession",
        sa.Column("id", ID, nullable=False),
        *owner("_rs_supersession", "trial_id", "_rs_trial"),
        sa.Column("step", ID, nullable=False),
        sa.Column("seq", ID),
        sa.Column("attachment_id", ID),
        sa.Column("whole_seq", ID),
        sa.Column("by_attempt_id", ID, nullable=False),
        sa.Column("at", ID, nullable=False),
        sa.PrimaryKeyConstraint("id", name="_rs_supersession_pk"),
    )
    op.create_index("_rs_supersession_trial_id_ix", "_rs_supersession", ["trial_id", "step", "seq"])
    op.create_table(
        "_rs_fork",
        *owner("_rs_fork", "trial_id", "_rs_trial"),
        sa.Column("parent_attempt", sa.Text()),
        sa.Column("parent_name", sa.Text(), nullable=False),
        sa.Column("is_source_id", sa.Boolean(), nullable=False),
        sa.Column("step", ID, nullable=False),
        sa.Column("at", ID, nullable=False),
        sa.PrimaryKeyConstraint("trial_id", name="_rs_fork_pk"),
    )
    op.create_index("_rs_fork_parent_attempt_ix", "_rs_fork", ["parent_attempt"])
    op.create_table(
        "_rs_attempt_tag",
        *owner("_rs_attempt_tag", "trial_id", "_rs_trial"),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("attempt_id", ID, nullable=False, autoincrement=False),
        sa.Column("value", sa.Text()),
        sa.Column("updated_at", ID, nullable=False),
        sa.PrimaryKeyConstraint("trial_id", "key", "attempt_id", name="_rs_attempt_tag_pk"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_config_group",
        *owner("_rs_config_group", "trial_id", "_rs_trial"),
        sa.Column("config_number", ID, nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("free", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("trial_id", name="_rs_config_group_pk"),
    )
    bad = sa.text("type = 'float' AND (value IS NULL OR abs(value) > 1.7976931348623157e+308)")
    op.create_index("_rs_summary_trial_id_ix", "_rs_summary", ["trial_id"], sqlite_where=bad, postgresql_where=bad)
    add_rows_of_tables()
    add_sweeps_and_alerts()


def add_sweeps_and_alerts() -> None:
    op.create_index("_rs_trial_status_ix", "_rs_trial", ["status", "experiment_id", "started_at"])
    op.create_table(
        "_rs_sweep",
        *owner("_rs_sweep", "experiment_id", "_rs_experiment"),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.Column("cap", ID),
        sa.Column("planned", ID, nullable=False),
        sa.Column("draws", ID, nullable=False),
        sa.Column("is_drawing", sa.Boolean(), nullable=False),
        sa.Column("has_reached_target", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("experiment_id", name="_rs_sweep_pk"),
    )
    op.create_table(
        "_rs_alert",
        sa.Column("key", sa.Text(), nullable=False),
        *owner("_rs_alert", "experiment_id", "_rs_experiment", nullable=True),
        *owner("_rs_alert", "trial_id", "_rs_trial", nullable=True),
        sa.Column("logged_at", ID, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("level", ID, nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("held_until", ID),
        sa.Column("sent_at", ID),
        sa.PrimaryKeyConstraint("key", name="_rs_alert_pk"),
    )
    op.create_index("_rs_alert_trial_id_ix", "_rs_alert", ["trial_id"])
    op.create_table(
        "_rs_alert_rule",
        sa.Column("id", ID, nullable=False),
        *owner("_rs_alert_rule", "experiment_id", "_rs_experiment", nullable=True),
        sa.Column("condition", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="_rs_alert_rule_pk"),
    )


def add_rows_of_tables() -> None:
    def create(name: str, key: list[sa.Column[Any]], *others: Any, clustered: bool = True) -> None:
        primary = sa.PrimaryKeyConstraint(*(column.name for column in key), name=f"{name}_pk")
        op.create_table(name, *key, *others, primary, sqlite_with_rowid=not clustered)

    def filled(kind: Any, *names: str) -> list[sa.Column[Any]]:
        return [sa.Column(name, kind, nullable=False, autoincrement=False) for name in names]

    op.create_index("_rs_attachment_kind_ix", "_rs_attachment", ["kind", "trial_id", "key", "step"])
    create("_rs_sheet", filled(ID, "id"), *filled(sa.Text(), "header"), *filled(ID, "num_rows"), clustered=False)
    create(
        "_rs_sheet_column",
        filled(ID, "sheet_id") + filled(sa.Integer(), "position"),
        *filled(sa.Text(), "name"),
    )
    create(
        "_rs_sheet_row",
        filled(ID, "sheet_id") + filled(sa.Integer(), "block") + filled(ID, "number"),
        sa.Column("example", sa.Text()),
        *filled(sa.Integer(), "ints", "bools"),
        *(one for slot in range(16) for one in (sa.Column(f"v{slot}", sa.Double()), sa.Column(f"t{slot}", ID))),
    )
    create(
        "_rs_sheet_chunk",
        filled(ID, "sheet_id") + filled(sa.Integer(), "position") + filled(ID, "first_row"),
        *filled(sa.Integer(), "num_rows"),
        *filled(sa.LargeBinary(), "numbers"),
        clustered=False,
    )
    create(
        "_rs_table",
        filled(sa.Text(), "sha256"),
        *filled(ID, "sheet_id", "first_row", "num_rows"),
        *filled(sa.Text(), "kinds"),
        *filled(ID, "size", "stored"),
    )
    create(
        "_rs_text",
        filled(ID, "id"),
        *filled(sa.Text(), "digest", "type", "text"),
        sa.Column("exact", sa.LargeBinary()),
        clustered=False,
    )
    op.create_index("_rs_text_digest_ix", "_rs_text", ["digest"], unique=True)
    create(
        "_rs_text_content",
        filled(sa.Text(), "sha256") + filled(ID, "text_id"),
        sa.ForeignKeyConstraint(["sha256"], ["_rs_content.sha256"], name="_rs_text_content_sha256_fk"),
    )
