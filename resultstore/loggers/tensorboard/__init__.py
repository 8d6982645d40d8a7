"""Write TensorBoard's event files."""
