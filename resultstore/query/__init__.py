"""The way out: questions to one snapshot of a store."""
