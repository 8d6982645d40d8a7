"""A study of methods on tasks with seeds: who counts, what the scores say, and which config keys matter."""
