"""Learning in the user's own loop: deciding, the log, the learner's process, and the same over HTTP."""
