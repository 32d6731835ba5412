"""CPU kernels, written on the loop IR."""
