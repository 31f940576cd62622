"""Follow speed, passes, memory and accuracy from one revision to the next."""
