"""Offline datasets: files with D4RL's keys, tables, and Minari."""
