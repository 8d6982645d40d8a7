"""First tables"""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "_rs_experiment",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("key_revision", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("view_revision", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("progress_view", sa.Text(), nullable=True),
        sa.Column("trials_view", sa.Text(), nullable=True),
        sa.Column("driver", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("_rs_experiment_pk")),
        sa.UniqueConstraint("name", name=op.f("_rs_experiment_name_uq")),
    )
    op.create_table(
        "_rs_key",
        sa.Column("experiment_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("is_param", sa.Boolean(), autoincrement=False, nullable=False),
        sa.Column("position", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("column_name", sa.Text(), nullable=True),
        sa.Column("kinds", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("revision", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.ForeignKeyConstraint(
            ["experiment_id"], ["_rs_experiment.id"], name=op.f("_rs_key_experiment_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("experiment_id", "is_param", "position", name=op.f("_rs_key_pk")),
        sa.UniqueConstraint("name", "experiment_id", "is_param", name=op.f("_rs_key_name_uq")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_trial",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("experiment_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("requested_name", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("silent_status", sa.Text(), nullable=False),
        sa.Column("heartbeat_at", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("started_at", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("updated_at", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("num_attempts", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("num_results", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("num_failures", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("last_seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("last_attempt", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("last_step", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("config_number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("merged_name", sa.Text(), nullable=True),
        sa.Column("source_id", sa.Text(), nullable=True),
        sa.Column("logdir", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["experiment_id"], ["_rs_experiment.id"], name=op.f("_rs_trial_experiment_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("_rs_trial_pk")),
        sa.UniqueConstraint("name", "experiment_id", name=op.f("_rs_trial_name_uq")),
    )
    with op.batch_alter_table("_rs_trial", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("_rs_trial_experiment_id_ix"), ["experiment_id", "requested_name"], unique=False
        )

    op.create_table(
        "_rs_aside",
        sa.Column("trial_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("step", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False, nullable=False),
        sa.Column("seq", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False, nullable=False),
        sa.Column(
            "position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False, nullable=False
        ),
        sa.Column("text", sa.Text(), nullable=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("exact", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name=op.f("_rs_aside_trial_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("trial_id", "step", "seq", "position", name=op.f("_rs_aside_pk")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_attempt",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("uid", sa.Text(), nullable=False),
        sa.Column("trial_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("applied", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("ended_by", sa.Text(), nullable=True),
        sa.Column("started_at", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("heartbeat_at", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("ended_at", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("base_step", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("previous_step", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("resume_from", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("replaces", sa.Boolean(), nullable=False),
        sa.Column("superseded_after", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("host", sa.Text(), nullable=True),
        sa.Column("pid", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("rank", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("command", sa.Text(), nullable=True),
        sa.Column("cwd", sa.Text(), nullable=True),
        sa.Column("git_commit", sa.Text(), nullable=True),
        sa.Column("git_dirty", sa.Boolean(), nullable=True),
        sa.Column("job_id", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["trial_id"], ["_rs_trial.id"], name=op.f("_rs_attempt_trial_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("_rs_attempt_pk")),
        sa.UniqueConstraint("uid", name=op.f("_rs_attempt_uid_uq")),
    )
    with op.batch_alter_table("_rs_attempt", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("_rs_attempt_trial_id_ix"), ["trial_id", "number"], unique=False)

    op.create_table(
        "_rs_config",
        sa.Column("trial_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False, nullable=False),
        sa.Column("attempt_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("event", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("logged_at", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("from_step", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("json", sa.Text(), nullable=False),
        sa.Column("exact", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(
            ["trial_id"], ["_rs_trial.id"], name=op.f("_rs_config_trial_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("trial_id", "number", name=op.f("_rs_config_pk")),
    )
    with op.batch_alter_table("_rs_config", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("_rs_config_digest_ix"), ["digest"], unique=False)

    op.create_table(
        "_rs_param",
        sa.Column("trial_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False, nullable=False
        ),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("text", sa.Text(), nullable=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("exact", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name=op.f("_rs_param_trial_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("trial_id", "position", name=op.f("_rs_param_pk")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_param_change",
        sa.Column("trial_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False, nullable=False
        ),
        sa.Column(
            "config_number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False, nullable=False
        ),
        sa.Column("from_step", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("text", sa.Text(), nullable=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["trial_id"], ["_rs_trial.id"], name=op.f("_rs_param_change_trial_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("trial_id", "position", "config_number", name=op.f("_rs_param_change_pk")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_remark",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("trial_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("attempt_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("attempt", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("event", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("logged_at", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("step", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("level", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("type", sa.Text(), nullable=True),
        sa.Column("message", sa.Text(), nullable=True),
        sa.Column("traceback", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["trial_id"], ["_rs_trial.id"], name=op.f("_rs_remark_trial_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("_rs_remark_pk")),
    )
    with op.batch_alter_table("_rs_remark", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("_rs_remark_trial_id_ix"), ["trial_id", "kind"], unique=False)

    op.create_table(
        "_rs_row",
        sa.Column("trial_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("block", sa.Integer(), nullable=False),
        sa.Column("step", sa.BigInteger(), nullable=False),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("attempt_id", sa.BigInteger(), nullable=False),
        sa.Column("event", sa.BigInteger(), nullable=False),
        sa.Column("logged_at", sa.BigInteger(), nullable=False),
        sa.Column("present", sa.BigInteger(), nullable=False),
        sa.Column("ints", sa.BigInteger(), nullable=False),
        sa.Column("bools", sa.BigInteger(), nullable=False),
        sa.Column("aside", sa.BigInteger(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("step_key", sa.SmallInteger(), nullable=False),
        sa.Column("superseded", sa.Boolean(), nullable=False),
        sa.Column("v0", sa.Double(), nullable=True),
        sa.Column("v1", sa.Double(), nullable=True),
        sa.Column("v2", sa.Double(), nullable=True),
        sa.Column("v3", sa.Double(), nullable=True),
        sa.Column("v4", sa.Double(), nullable=True),
        sa.Column("v5", sa.Double(), nullable=True),
        sa.Column("v6", sa.Double(), nullable=True),
        sa.Column("v7", sa.Double(), nullable=True),
        sa.Column("v8", sa.Double(), nullable=True),
        sa.Column("v9", sa.Double(), nullable=True),
        sa.Column("v10", sa.Double(), nullable=True),
        sa.Column("v11", sa.Double(), nullable=True),
        sa.Column("v12", sa.Double(), nullable=True),
        sa.Column("v13", sa.Double(), nullable=True),
        sa.Column("v14", sa.Double(), nullable=True),
        sa.Column("v15", sa.Double(), nullable=True),
        sa.Column("v16", sa.Double(), nullable=True),
        sa.Column("v17", sa.Double(), nullable=True),
        sa.Column("v18", sa.Double(), nullable=True),
        sa.Column("v19", sa.Double(), nullable=True),
        sa.Column("v20", sa.Double(), nullable=True),
        sa.Column("v21", sa.Double(), nullable=True),
        sa.Column("v22", sa.Double(), nullable=True),
        sa.Column("v23", sa.Double(), nullable=True),
        sa.Column("v24", sa.Double(), nullable=True),
        sa.Column("v25", sa.Double(), nullable=True),
        sa.Column("v26", sa.Double(), nullable=True),
        sa.Column("v27", sa.Double(), nullable=True),
        sa.Column("v28", sa.Double(), nullable=True),
        sa.Column("v29", sa.Double(), nullable=True),
        sa.Column("v30", sa.Double(), nullable=True),
        sa.Column("v31", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name=op.f("_rs_row_trial_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("trial_id", "block", "step", "seq", name=op.f("_rs_row_pk")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_summary",
        sa.Column("trial_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column(
            "position", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False, nullable=False
        ),
        sa.Column("has_numbers", sa.Boolean(), nullable=False),
        sa.Column("count", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("total", sa.Double(), nullable=True),
        sa.Column("residue", sa.Double(), nullable=False),
        sa.Column("mean", sa.Double(), nullable=True),
        sa.Column("min", sa.Double(), nullable=True),
        sa.Column("min_step", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("max", sa.Double(), nullable=True),
        sa.Column("max_step", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=True),
        sa.Column("last_attempt", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("last_step", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("text", sa.Text(), nullable=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("exact", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(
            ["trial_id"], ["_rs_trial.id"], name=op.f("_rs_summary_trial_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("trial_id", "position", name=op.f("_rs_summary_pk")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "_rs_tag",
        sa.Column("trial_id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("key", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("value", sa.Text(), nullable=True),
        sa.Column("updated_at", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.ForeignKeyConstraint(["trial_id"], ["_rs_trial.id"], name=op.f("_rs_tag_trial_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("trial_id", "key", name=op.f("_rs_tag_pk")),
        sqlite_with_rowid=False,
    )
