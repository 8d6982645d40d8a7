"""Terminal tables, the live status, charts and LaTeX. It draws what the engines give, and computes nothing."""
