"""A module or folder for each tool whose logs can be imported."""
