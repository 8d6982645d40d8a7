"""Parsers of the kinds of file that several tools write."""
