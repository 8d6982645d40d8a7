"""Logged tables, kept as rows that SQL can read."""
