"""Methods on tasks, across seeds: the cells of the table, their statistics and the verdict."""
