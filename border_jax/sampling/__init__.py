"""Acting in environments: to collect, to evaluate, and from a saved policy."""
