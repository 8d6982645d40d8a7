"""What a logger records without being called: system metrics, console output and the state of the code."""
