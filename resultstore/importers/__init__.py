"""Other tools' logs, made into events."""
