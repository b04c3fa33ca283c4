"""Scheduling, compiling and running."""
