"""Which trials count, and with what score. Rankings, comparisons and importances all read `table.py`."""
