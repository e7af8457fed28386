"""How good a policy is: scores on an env, estimates from a log, and the report."""
