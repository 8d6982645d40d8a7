"""Plain values, text and statuses: what every other package shares."""
