"""Terminal tables, the live status and charts."""
