"""From the loop IR to CUDA C, and from there to code for a GPU."""
