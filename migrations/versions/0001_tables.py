"""Create the tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "_rs_experiment",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("key_revision", INTEGER, nullable=False),
        sa.Column("view_revision", INTEGER, nullable=True),
        sa.Column("progress_view", sa.Text(), nullable=True),
        sa.Column("trials_view", sa.Text(), nullable=True),
        sa.Column("driver", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="_rs_experiment_pk"),
        sa.UniqueConstraint("name", name="_rs_experiment_name_uq"),
    )
    op.create_table(
        "_rs_key",
        sa.Column("experiment_id", INTEGER, nullable=False),
        sa.Column("is_param", sa.Boolean(), autoincrement=False, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("column_name", sa.Text(), nullable=True),
        sa.Column("kinds", INTEGER, nullable=False),
        sa.Column("revision", INTEGER, nullable=False),
        sa.ForeignKeyConstraint(
            ["experiment_id"], ["_rs_experiment.id"], name="_rs_key_experiment_id_fk", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("experiment_id", "is_param", "position", name="_rs_key_pk"),
        sa.UniqueConstraint("name", "experiment_id", "is_param", name="_rs_key_name_uq"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_trial",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("experiment_id", INTEGER, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("requested_name", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("silent_status", sa.Text(), nullable=False),
        sa.Column("heartbeat_at", INTEGER, nullable=True),
        sa.Column("started_at", INTEGER, nullable=False),
        sa.Column("updated_at", INTEGER, nullable=False),
        sa.Column("epoch", INTEGER, nullable=False),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("num_attempts", INTEGER, nullable=False),
        sa.Column("num_results", INTEGER, nullable=False),
        sa.Column("num_failures", INTEGER, nullable=False),
        sa.Column("last_seq", INTEGER, nullable=False),
        sa.Column("last_attempt", INTEGER, nullable=False),
        sa.Column("last_step", INTEGER, nullable=True),
        sa.Column("config_number", INTEGER, nullable=False),
        sa.Column("merged_name", sa.Text(), nullable=True),
        sa.Column("source_id", sa.Text(), nullable=True),
        sa.Column("logdir", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["experiment_id"], ["_rs_experiment.id"], name="_rs_trial_experiment_id_fk", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="_rs_trial_pk"),
        sa.UniqueConstraint("name", "experiment_id", name="_rs_trial_name_uq"),
    )
    op.create_index("_rs_trial_experiment_id_ix", "_rs_trial", ["experiment_id", "requested_name"])

    op.create_table(
        "_rs_aside",
        sa.Column("trial_id", INTEGER, nullable=False),
        sa.Column("step", INTEGER, autoincrement=False, nullable=False),
        sa.Column("seq", INTEGER, autoincrement=False, nullable=False),
        sa.Column("position", INTEGER, autoincrement=False, nullable=False),
        sa.Column("text", sa.Text(), nullable=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("exact", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name="_rs_aside_trial_id_fk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("trial_id", "step", "seq", "position", name="_rs_aside_pk"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_attempt",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("trial_id", INTEGER, nullable=False),
        sa.Column("number", INTEGER, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("applied", INTEGER, nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("ended_by", sa.Text(), nullable=True),
        sa.Column("started_at", INTEGER, nullable=False),
        sa.Column("heartbeat_at", INTEGER, nullable=False),
        sa.Column("ended_at", INTEGER, nullable=True),
        sa.Column("base_step", INTEGER, nullable=True),
        sa.Column("previous_step", INTEGER, nullable=True),
        sa.Column("resume_from", INTEGER, nullable=True),
        sa.Column("replaces", sa.Boolean(), nullable=False),
        sa.Column("superseded_after", INTEGER, nullable=True),
        sa.Column("host", sa.Text(), nullable=True),
        sa.Column("pid", INTEGER, nullable=True),
        sa.Column("rank", INTEGER, nullable=True),
        sa.Column("command", sa.Text(), nullable=True),
        sa.Column("cwd", sa.Text(), nullable=True),
        sa.Column("git_commit", sa.Text(), nullable=True),
        sa.Column("git_dirty", sa.Boolean(), nullable=True),
        sa.Column("job_id", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name="_rs_attempt_trial_id_fk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="_rs_attempt_pk"),
        sa.UniqueConstraint("uid", name="_rs_attempt_uid_uq"),
    )
    op.create_index("_rs_attempt_trial_id_ix", "_rs_attempt", ["trial_id", "number"])

    op.create_table(
        "_rs_config",
        sa.Column("trial_id", INTEGER, nullable=False),
        sa.Column("number", INTEGER, autoincrement=False, nullable=False),
        sa.Column("attempt_id", INTEGER, nullable=False),
        sa.Column("event", INTEGER, nullable=False),
        sa.Column("logged_at", INTEGER, nullable=False),
        sa.Column("from_step", INTEGER, nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("json", sa.Text(), nullable=False),
        sa.Column("exact", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name="_rs_config_trial_id_fk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("trial_id", "number", name="_rs_config_pk"),
    )
    op.create_index("_rs_config_digest_ix", "_rs_config", ["digest"])

    op.create_table(
        "_rs_param",
        sa.Column("trial_id", INTEGER, nullable=False),
        sa.Column("position", INTEGER, autoincrement=False, nullable=False),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("text", sa.Text(), nullable=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("exact", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name="_rs_param_trial_id_fk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("trial_id", "position", name="_rs_param_pk"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_param_change",
        sa.Column("trial_id", INTEGER, nullable=False),
        sa.Column("position", INTEGER, autoincrement=False, nullable=False),
        sa.Column("config_number", INTEGER, autoincrement=False, nullable=False),
        sa.Column("from_step", INTEGER, nullable=False),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("text", sa.Text(), nullable=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["trial_id"], ["_rs_trial.id"], name="_rs_param_change_trial_id_fk", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("trial_id", "position", "config_number", name="_rs_param_change_pk"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_remark",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("trial_id", INTEGER, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("attempt_id", INTEGER, nullable=False),
        sa.Column("attempt", INTEGER, nullable=False),
        sa.Column("event", INTEGER, nullable=False),
        sa.Column("logged_at", INTEGER, nullable=False),
        sa.Column("step", INTEGER, nullable=True),
        sa.Column("level", INTEGER, nullable=True),
        sa.Column("type", sa.Text(), nullable=True),
        sa.Column("message", sa.Text(), nullable=True),
        sa.Column("traceback", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name="_rs_remark_trial_id_fk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="_rs_remark_pk"),
    )
    op.create_index("_rs_remark_trial_id_ix", "_rs_remark", ["trial_id", "kind"])

    op.create_table(
        "_rs_row",
        sa.Column("trial_id", INTEGER, nullable=False),
        sa.Column("block", sa.Integer(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("attempt_id", sa.BigInteger(), nullable=False),
        sa.Column("event", sa.BigInteger(), nullable=False),
        sa.Column("elapsed", sa.BigInteger(), nullable=False),
        sa.Column("present", sa.BigInteger(), nullable=False),
        sa.Column("ints", sa.BigInteger(), nullable=False),
        sa.Column("bools", sa.BigInteger(), nullable=False),
        sa.Column("aside", sa.BigInteger(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("step_key", sa.SmallInteger(), nullable=False),
        sa.Column("superseded", sa.Boolean(), nullable=False),
        *(sa.Column(f"v{slot}", sa.Double(), nullable=True) for slot in range(32)),
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name="_rs_row_trial_id_fk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("trial_id", "block", "step", "seq", name="_rs_row_pk"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_summary",
        sa.Column("trial_id", INTEGER, nullable=False),
        sa.Column("position", INTEGER, autoincrement=False, nullable=False),
        sa.Column("has_numbers", sa.Boolean(), nullable=False),
        sa.Column("count", INTEGER, nullable=False),
        sa.Column("total", sa.Double(), nullable=True),
        sa.Column("residue", sa.Double(), nullable=False),
        sa.Column("mean", sa.Double(), nullable=True),
        sa.Column("min", sa.Double(), nullable=True),
        sa.Column("min_step", INTEGER, nullable=True),
        sa.Column("max", sa.Double(), nullable=True),
        sa.Column("max_step", INTEGER, nullable=True),
        sa.Column("last_attempt", INTEGER, nullable=False),
        sa.Column("last_step", INTEGER, nullable=False),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("text", sa.Text(), nullable=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("exact", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name="_rs_summary_trial_id_fk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("trial_id", "position", name="_rs_summary_pk"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_tag",
        sa.Column("trial_id", INTEGER, nullable=False),
        sa.Column("key", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("value", sa.Text(), nullable=True),
        sa.Column("updated_at", INTEGER, nullable=False),
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name="_rs_tag_trial_id_fk", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("trial_id", "key", name="_rs_tag_pk"),
        sqlite_with_rowid=False,
    )
    op.create_index("_rs_tag_key_ix", "_rs_tag", ["key"])
