"""From graphs to linear programs."""
