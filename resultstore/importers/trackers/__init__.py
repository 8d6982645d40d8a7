"""The files of Sacred, DVCLive, Trackio and MMEngine."""
