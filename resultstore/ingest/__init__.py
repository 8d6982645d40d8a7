"""The way in: the background writer, and applying events to the tables."""
