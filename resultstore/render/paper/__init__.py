"""A comparison as a paper needs it: tables in LaTeX, Markdown and text, and figures."""
