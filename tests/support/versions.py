"""What the lowest supported versions lack."""

import gymnasium as gym
import pytest


def skip_if_taxi_is_older(text):
    if "taxi" in text.lower() and "Taxi-v4" not in gym.registry:
        pytest.skip("needs Gymnasium 1.3")
