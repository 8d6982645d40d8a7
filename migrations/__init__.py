"""Alembic revisions of the tables. The views are dropped before them and made anew after."""
