"""The tables, the views, and all that differs between SQLite and PostgreSQL."""
