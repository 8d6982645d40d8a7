"""What Ray Tune and RLlib leave on disk."""
