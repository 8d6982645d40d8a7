"""What TensorBoard's writers leave on disk."""
