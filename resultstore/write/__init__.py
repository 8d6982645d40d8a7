"""The one way in: events, their journal, the background writer, and applying them to the tables."""
