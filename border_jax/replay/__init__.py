"""Replay on the device. Storage, selection and n-step returns are independent of each other."""
