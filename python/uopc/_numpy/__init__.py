"""Functions written for NumPy, run as fused kernels."""
