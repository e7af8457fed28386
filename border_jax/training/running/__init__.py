"""The one loop, and the events between its chunks."""
