"""The local experts of a constrained local model, and their consensus."""
