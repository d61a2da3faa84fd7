"""Figures of merit, as pure functions of arrays. Nothing here imports torch."""
