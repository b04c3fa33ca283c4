"""`python -m uopc check`: how far a device agrees with INTERP, and how fast it is."""
