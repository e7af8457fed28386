"""Environments: Gymnasium's, stepped on the host, and pure JAX ones, compiled into the loop."""
