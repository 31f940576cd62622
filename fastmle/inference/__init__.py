"""What the data can and cannot say about the parameters."""
