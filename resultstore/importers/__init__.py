"""Import other tools' logs: find their runs, read them, and turn them into a store's events."""
