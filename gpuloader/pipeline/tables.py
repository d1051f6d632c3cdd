"""The calls that start a pipeline from a list file or a table."""

import os
import re
from types import EllipsisType
from typing import Any

from gpuloader.core import checks
from gpuloader.pipeline import arguments
from gpuloader.pipeline.arguments import ClassNames, Names, start_files
from gpuloader.pipeline.pipeline import Pipeline
from gpuloader.sources.tables.build import Wanted
from gpuloader.sources.tables.in_memory import list_table
from gpuloader.sources.tables.list_file import list_listed
from gpuloader.sources.tables.text_table import TextOptions

Location = str | os.PathLike[str]


def image_list(
    path: Location,
    root: Location | None = None,
    *,
    image: str | None = None,
    label: Names | EllipsisType | None = ...,
    fields: Names = (),
    classes: ClassNames | None = None,
    multi_label: str | bool | None = None,
    separator: str | None = None,
    header: bool | EllipsisType | None = ...,
    skip_lines: int = 0,
    quotes: bool | None = None,
    decimal: str | None = None,
) -> Pipeline:
    """Start a pipeline from a list file: DALI's `path label` lines, CSV, TSV or JSON Lines, in UTF-8.

    It yields {"image": encoded bytes for `decode()`, "label"}. Integers are class numbers, class names are numbered in
    sorted order, and fractions give a float32 label. Without a header, the columns are named "1", "2" and so on. The
    last five arguments are needed only where a message asks for them.

    Args:
        path: The list file's path or URL.
        root: The folder or URL that the listed paths are relative to. None is the list file's folder.
        image: The name of the column of paths, or a template such as "train/{id}.jpg". None detects the column.
        label: The name of the column of labels, or a list of columns that make one float32 vector. If not given, it is
            detected. None leaves "label" out.
        fields: The names of further columns to yield, or "path" for the image's. They are held in memory.
        classes: The class names, in the order of their numbers. Any other name is an error.
        multi_label: What separates several class names in a cell, such as " ", or True for JSON's lists. The label is
            then a float32 vector with a 1 for each of them.
        separator: The character between cells. None detects it.
        header: Whether the first row names the columns; None says no, as in pandas. If not given, it is detected.
        skip_lines: How many lines to pass over at the start.
        quotes: Whether double quotes enclose cells, as in CSV, or are part of the text. None detects it.
        decimal: "," if numbers have a decimal comma, or ".".

    Example:
        >>> pipeline = gl.image_list("train.csv", root="gpuloader-demo/images", fields=["caption"])
        >>> sorted(pipeline.element_spec)
        ['caption', 'image', 'label']
    """
    if separator is not None and (
        not isinstance(separator, str) or not re.fullmatch(r"[\x01-\x7f]", separator) or separator in '"\r\n'
    ):
        raise ValueError(
            f'image_list\'s separator is {separator!r:.80}; pass one ASCII character, such as "," or "\\t"'
        )
    if header is not ... and not isinstance(header, bool | None):
        raise TypeError(f"image_list's header is {header!r:.80}; pass True or False, and skip_lines= for lines above")
    options = TextOptions(
        separator,
        None if quotes is None else checks.flag("image_list's quotes", quotes),
        None if header is ... else bool(header),
        checks.integer("image_list's skip_lines", skip_lines, 0, 1 << 30),
    )
    wanted = Wanted(
        None if image is None else arguments.name("image_list's image", image),
        arguments.label("image_list", label),
        arguments.fields("image_list", fields, label),
        arguments.label_options("image_list", classes, multi_label, decimal),
    )
    folder = None if root is None else os.fsdecode(root)
    return start_files(list_listed(os.fsdecode(path), folder, wanted, options), classes)


def image_table(
    table: Any,
    image: str = "image",
    label: Names | None = "label",
    root: Location | None = None,
    fields: Names = (),
    *,
    classes: ClassNames | None = None,
    multi_label: str | bool | None = None,
) -> Pipeline:
    """Start a pipeline from the rows of a table in memory, in their order.

    It yields {"image": encoded bytes for `decode()`, "label"}. Integers are class numbers, class names are numbered in
    sorted order, and floats give a float32 label. A `ClassLabel` or a categorical column keeps its own classes.

    Args:
        table: A pandas or Arrow table, a Hugging Face `Dataset`, or a dict of equally long columns.
        image: The column of paths, URLs or encoded images, or a template for paths such as "train/{id}.jpg".
        label: The column of labels, or a list of columns that make one float32 vector. None leaves "label" out.
        root: The folder or URL that the paths are relative to. None is the working directory.
        fields: The names of further columns to yield, or "path" for the image's.
        classes: The class names, in the order of their numbers. Any other name is an error.
        multi_label: What separates several class names in a cell, such as " ", or True for lists of class numbers. The
            label is then a float32 vector with a 1 for each of them. Lists of names give one without it.

    Example:
        >>> table = {"id": ["00", "01"], "shape": ["star", "circle"]}
        >>> pipeline = gl.image_table(table, "{shape}/{id}.jpg", "shape", root="gpuloader-demo/images")
        >>> pipeline.classes, pipeline.labels.tolist()
        (('circle', 'star'), [1, 0])
    """
    wanted = Wanted(
        arguments.name("image_table's image", image),
        arguments.label("image_table", label),
        arguments.fields("image_table", fields, label),
        arguments.label_options("image_table", classes, multi_label),
    )
    return start_files(list_table(table, None if root is None else os.fsdecode(root), wanted), classes)
