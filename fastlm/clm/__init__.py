"""The constrained local model: local experts, held together by a shape prior."""
