"""Shape priors, manifolds and filters."""
