"""Many seeds, devices and hosts."""
