"""Which columns of a label table hold the image, the label and the split."""

from collections.abc import Callable

from ldsnet.data.files import is_image_name, split_name
from ldsnet.data.table import Table
from ldsnet.errors import InputError

IMAGE_NAMES = (
    *("image", "images", "img", "file", "file name", "fname", "path", "file path", "file paths", "photo"),
    *("picture", "image path", "image name", "image file", "image filename", "img path", "img name"),
)
ID_NAMES = ("image id", "img id", "file id", "id", "id code", "name")
LABEL_NAMES = (
    *("label", "labels", "label name", "label id", "class", "classes", "class name", "class id"),
    *("class label", "category", "category name", "category id", "target"),
)
SUBJECT_NAMES = ("species", "breed", "diagnosis", "tag", "tags")  # labels, unless another column says it is
SPLIT_NAMES = ("split", "set", "subset", "data set", "partition", "phase", "usage", "is valid")
KNOWN_NAMES = (*IMAGE_NAMES, *ID_NAMES, *LABEL_NAMES, *SUBJECT_NAMES, *SPLIT_NAMES)

_NOT_LABELS = (
    *IMAGE_NAMES,
    *(
        "id",
        "image id",
        "index",
        "width",
        "height",
        "size",
        "note",
        "notes",
        "comment",
        "comments",
        "caption",
    ),
    *(
        "description",
        "text",
        "date",
        "time",
        "timestamp",
        "url",
        "source",
        "author",
        "license",
        "fold",
        "mask",
    ),
)
_PROBED_ROWS = 40
_IS_VALID = {"true": "val", "1": "val", "false": "train", "0": "train"}  # fastai's column


def image_column(table: Table, named: str | None, find: Callable[[str], object]) -> int:
    """The column whose cells name images. `find` gives a cell's image, or None."""
    if named is None:
        probe = table.rows[:: len(table.rows) // _PROBED_ROWS + 1]
        # An unnamed column is pandas' index, whose 0, 1, 2 would pass for 0.jpg, 1.jpg, 2.jpg.
        labels = table.matching(LABEL_NAMES)
        others = [index for index, name in enumerate(table.columns) if name and index not in labels]
        files = [index for index in range(len(table.columns)) if any(is_image_name(r[index]) for r in probe)]
        for tier in (table.matching(IMAGE_NAMES), files, table.matching(ID_NAMES), others):
            found = {tuple(find(row[index]) for row in probe): index for index in reversed(tier)}
            fitting = sorted(index for images, index in found.items() if any(images))
            if fitting:
                return fitting[0] if len(fitting) == 1 else _refuse(table, fitting, "image")
        for tier in (table.matching(IMAGE_NAMES), files, table.matching(ID_NAMES)):
            if tier:  # none of its images exists, which the caller reports
                return tier[0]
    column = table.column(IMAGE_NAMES, named, option="--image-column")
    assert column is not None
    return column


def label_column(table: Table, named: str | None, free: list[int]) -> int:
    """The column of labels, of those still `free`. Of a name and a number for each class, the name."""
    if named is None:
        only = [index for index in free if len(free) == 1 and index not in table.matching(_NOT_LABELS)]
        found = table.matching(LABEL_NAMES) or table.matching(SUBJECT_NAMES) or only
        if len(found) > 1 and _say_the_same(table, found):
            return max(found, key=lambda index: not all(row[index].isdigit() for row in table.rows))
        if found:
            return found[0] if len(found) == 1 else _refuse(table, found, "label")
    column = table.column(LABEL_NAMES, named, option="--label-column")
    assert column is not None
    return column


def split_column(table: Table, named: str | None) -> int | None:
    """The column of splits. One called `set` or `dataset` counts only if it names a split somewhere."""
    if named is not None:
        return table.column(SPLIT_NAMES, named)
    found = table.matching(["split", "is valid"]) or [
        index for index in table.matching(SPLIT_NAMES) if any(split_name(row[index]) for row in table.rows)
    ]
    if not table.has_header:
        columns = range(len(table.columns))
        found = [i for i in columns if len(columns) > 2 and all(split_name(row[i]) for row in table.rows)]
    return _refuse(table, found, "split") if len(found) > 1 else next(iter(found), None)


def split_of_cell(cell: str, column: str, place: str) -> str | None:
    """The split that a cell names, or None if it is empty."""
    split = split_name(cell) or (_IS_VALID.get(cell.lower()) if "valid" in column.lower() else None)
    if cell and split is None:
        raise InputError(f"{place} has {cell!r} in the column {column}. Use train, val or test.")
    return split


def _say_the_same(table: Table, columns: list[int]) -> bool:
    together = {tuple(row[index] for index in columns) for row in table.rows}
    return all(len(set(values)) == len(together) for values in zip(*together, strict=True))


def _refuse(table: Table, columns: list[int], what: str) -> int:
    names = ", ".join(table.columns[index] for index in columns)
    raise InputError(
        f"{table.path} has several columns that could hold the {what} ({names}). "
        f"Name one with --{what}-column."
    )
