"""What the dashboard and the report ask of a store. They know a trial by its uid, which outlives its name."""
