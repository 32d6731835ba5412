"""A model as a C project, which needs no Python. The hand-written part is in c/."""
