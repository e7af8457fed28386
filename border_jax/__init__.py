"""border-jax."""
