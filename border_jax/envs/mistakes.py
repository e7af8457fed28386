"""Mistakes of an env that would give a wrong result in silence. A JAX env reports them by their number."""

LOSSY_CAST = (
    "its observation has values that the integers of its space cannot hold, such as fractions; "
    "give the space a float dtype, or return whole numbers within its range"
)
NO_LEGAL_ACTION = "its action mask allows no action, though the episode has not ended; end it, or allow one"

MISTAKES = (LOSSY_CAST, NO_LEGAL_ACTION)  # They are numbered from 1.
MISTAKE = "@mistake"  # This extra of a step holds that number, or 0.
