"""Events, and the files that hold them until they are in the store."""
