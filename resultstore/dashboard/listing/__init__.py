"""The list of trials: the server filters, sorts and groups it, and sends a page only the rows in view."""
