"""The train state, and the pure functions that advance it."""
