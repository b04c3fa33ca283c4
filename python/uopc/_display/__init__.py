"""Pictures and pages, for notebooks and browsers. Loaded when the first is asked for."""
