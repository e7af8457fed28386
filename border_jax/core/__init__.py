"""What every part speaks in: records, random numbers and packed rows."""
