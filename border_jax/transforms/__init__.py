"""What stands between replay and an agent."""
