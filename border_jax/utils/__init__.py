"""Files, text and child processes. Nothing here knows about learning."""
