"""The networks and optimizers that agents are made of."""
