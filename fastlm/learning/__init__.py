"""What the training of every method shares: crops, random samples and gradient descent."""
