"""One module for each tool whose logs can be imported."""
