"""Checkpoints. Nothing else imports Orbax."""
