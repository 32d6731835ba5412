"""The tuned kernels."""
