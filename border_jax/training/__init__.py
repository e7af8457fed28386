"""From a config to a finished run. Each folder is one stage, and the three files here are the ways in."""
