"""Questions about logged tables: which there are, their rows, and the rows that a filter chooses."""
