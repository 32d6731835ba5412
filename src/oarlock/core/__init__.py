"""Tensors, places, allocators, scopes and symbolic integers."""
