"""Put results into the rows, change those that are there, and keep the summaries true."""
