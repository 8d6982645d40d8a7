"""Work on a store as a whole: opening, checking, copying, merging and deleting."""
