"""Readers that turn labelled images, as people keep them, into samples. Nothing here imports torch."""
