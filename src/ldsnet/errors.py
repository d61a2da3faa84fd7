"""The errors that users are meant to read."""


class InputError(ValueError):
    """Something that the user gave cannot be used. The message says what, where, and what to do."""


class UnreadableImage(InputError):
    """One image cannot be decoded. The message gives the cause and leaves naming the file to the caller."""


class Diverged(RuntimeError):
    """The training loss stopped being finite. The best model so far is on disk."""
