"""From event files to figures and tables, without JAX. `border_jax.tensorboard` is the public part."""
