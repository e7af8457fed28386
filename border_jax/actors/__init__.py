"""Actors in processes of their own, feeding one learner."""
