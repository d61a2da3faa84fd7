"""Label files as text, and the names in them."""

import os
import unicodedata
from pathlib import Path

from ldsnet.errors import InputError
from ldsnet.limits import MAX_LABEL_FILE_BYTES


def read_text(path: str | os.PathLike[str]) -> str:
    """The text of a UTF-8 file, with no byte-order mark and every line end as a newline."""
    try:
        size = os.path.getsize(path)
        if size > MAX_LABEL_FILE_BYTES:
            raise InputError(
                f"{path} has {size:,} bytes, over the limit of {MAX_LABEL_FILE_BYTES:,} for a label file. "
                "Divide it by split."
            )
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f'{path} is not UTF-8 text (line {line}). Save it with the encoding UTF-8 ("CSV UTF-8" in Excel).'
        ) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text (it holds zero bytes). Save it with the encoding UTF-8.")
    return text


def class_name(raw: str) -> str:
    """A name with composed accents and no space around it. macOS stores accents decomposed."""
    return unicodedata.normalize("NFC", raw).strip()


def folded(name: str) -> str:
    """What two spellings of a name share when only letter case or the coding of accents differs."""
    return class_name(name).casefold()


def some_of(names: list[str], shown: int = 5) -> str:
    """The first few names for a message, with a count of the rest."""
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest
