"""What is to be fitted, its design matrices, and the result."""
