"""The one training loop, for both tasks and any number of processes."""
