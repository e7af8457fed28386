"""Where data comes from. A source owns the state while it trains."""
