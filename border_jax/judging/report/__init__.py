"""One HTML page about a policy, for someone who did not train it."""
