"""Vendors' compilers, which need no GPU."""
