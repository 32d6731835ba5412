"""Models and operators, ready to run."""
