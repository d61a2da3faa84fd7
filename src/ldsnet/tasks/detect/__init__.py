"""Labelled boxes in each image."""
