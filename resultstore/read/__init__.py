"""The one way out: queries over the tables. Each function takes a connection that holds one snapshot."""
