"""Tables of logged decisions, as datasets and as rows for a policy."""
