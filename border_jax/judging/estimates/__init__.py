"""Valuing policies from logged data alone."""
