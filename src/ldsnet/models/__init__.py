"""The networks, and what builds and rewrites them."""
