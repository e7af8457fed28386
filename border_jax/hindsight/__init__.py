"""Hindsight replay: where the reward of a goal comes from, and how a batch gets other goals."""
