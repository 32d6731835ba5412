"""The op set: a module per family. Each op keeps its type rule, reference and computation together."""
