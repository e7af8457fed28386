"""Offline datasets: files with D4RL's keys, and Minari."""
