"""From a config to the checked parts of a run, with nothing written."""
