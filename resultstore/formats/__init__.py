"""Other tools' logs, to and from events: one module for each format."""
