"""The rows of logged tables, as the Tables screen and a report show them."""
