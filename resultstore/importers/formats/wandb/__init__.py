"""What Weights & Biases leaves on disk, and what its pages export."""
