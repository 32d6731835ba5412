"""Compiles models for NVIDIA GPUs and runs them there. Not yet run on hardware."""
