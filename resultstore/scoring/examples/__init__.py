"""Scores of single examples: reading them from a table, pairing two tables, and the verdict."""
