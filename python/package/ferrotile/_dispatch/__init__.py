"""What joins any operation to PyTorch. It knows none of them."""
