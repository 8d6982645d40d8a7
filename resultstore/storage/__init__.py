"""The tables and views. Only this package knows how results are packed."""
