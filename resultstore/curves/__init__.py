"""What a curve is. Every chart, in the terminal, a file, the dashboard or the report, gets its lines from here."""
