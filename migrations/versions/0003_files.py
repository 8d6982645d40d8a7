"""Add the stamps of references, and settings. Format 0002's releases go on writing to such a store."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("_rs_attachment", sa.Column("stamp", sa.Text()))
    op.create_table(
        "_rs_setting",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="_rs_setting_pk"),
        sqlite_with_rowid=False,
    )
