"""How kernels compile, run in parallel and use vectors."""
