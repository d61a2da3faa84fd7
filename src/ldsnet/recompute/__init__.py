"""Closed-form recomputation of the dense layers that end a network."""
