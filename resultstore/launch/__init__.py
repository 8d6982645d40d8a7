"""Start a command with its logging redirected to a store, and start a stored one again."""
