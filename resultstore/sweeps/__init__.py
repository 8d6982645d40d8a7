"""Sweeps in W&B's format: their files and configs, the queue of their trials, and an agent's loop."""
