"""What labelling tools do to a list: Label Studio's JSON and addresses, and CVAT's numbered classes."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from da_keras.data.readers.records import read_lines
from da_keras.errors import UserError

SYNSETS = "synsets.txt"
# Label Studio's own columns, as `name_key` gives them.
BOOKKEEPING = re.compile("id|annotationid|annotator|(crea|upda)tedat|leadtime|agreement|wascancelled|role")
_UPLOAD = re.compile(r"(?:.*/)?upload/(?:\d+[/-])?[0-9a-f]{8}-([^/]+)")
_LOCAL_FILE = re.compile(r".*/data/local-files/?\?d=(.+)")
_URL = re.compile(r"[a-z][\w+.-]+://[^/]*(/[^?#]+).*")


def uploaded_name(cell: str) -> str | None:
    """The file's name in `/data/upload/3/8f2c01ab-7.jpg`. Its folders are lost, and so are odd characters."""
    match = _UPLOAD.fullmatch(cell.partition("?")[0])
    return match and as_uploaded(unquote(match[1]))


def as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFC", name).strip().replace(" ", "_"))


def path_in_address(cell: str) -> str | None:
    """The path in a URL or a bucket's address, or that of a file which Label Studio serves from disk."""
    match = _LOCAL_FILE.fullmatch(cell) or _URL.fullmatch(cell)
    return match and "/" + unquote(match[1]).lstrip("/")


def _records(task: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """One for each annotation, as in the CSV export. Those of JSON-MIN are flat already."""
    if "data" not in task:
        yield task
        return
    # Whoever was shown a model's answer cannot measure it.
    common = {**task["data"], "annotation_id": "", "role": "teach" if task.get("predictions") else ""}
    for annotation in task.get("annotations") or task.get("completions") or [{}]:
        values = {result["from_name"]: result["value"] for result in annotation.get("result", ()) if "value" in result}
        chosen = {name: value for name, value in values.items() if "text" not in value}
        yield {**common, **chosen, "was_cancelled": annotation.get("was_cancelled", False)}


def _cell(value: Any) -> str:
    if isinstance(value, dict) and len(value.get("choices", ())) == 1:
        value = value["choices"][0]
    return " ".join((value if isinstance(value, str) else "" if value is None else json.dumps(value)).splitlines())


def lines_of_json(file: Path) -> list[str]:
    """A JSON or JSON-MIN export of Label Studio, as the lines of a CSV file."""
    try:
        tasks = json.loads(file.read_bytes())
        records = [record for task in ([tasks] if isinstance(tasks, dict) else tasks) for record in _records(task)]
        rows = [{name: _cell(value) for name, value in record.items()} for record in records]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{file} is not a JSON export of Label Studio. Write a CSV file with the columns path and label."
        ) from error
    writer = csv.DictWriter(text := io.StringIO(), list({name: 0 for row in rows for name in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().splitlines(keepends=True)


def lines_of_numbered_list(file: Path, lines: list[str]) -> list[str] | None:
    """CVAT's `<image> <class numbers>` as CSV lines with the names from `synsets.txt`. `None` for any other list."""
    if file.suffix != ".txt" or file.name == SYNSETS or not file.with_name(SYNSETS).is_file():
        return None
    names = [line.strip() for line in read_lines(file.with_name(SYNSETS))]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    for number, line in enumerate(lines, 1):
        match = re.fullmatch(r'(?:"([^"]+)"(\S*)|([^\s,;]*))((?:\s+\d{1,9})*)', line.strip(), re.ASCII)
        if not match:
            return None
        indices = sorted(set(map(int, match[4].split())))
        if indices and indices[-1] >= len(names):
            raise UserError(f"{file}, line {number}: the {SYNSETS} beside it has no class number {indices[-1]}.")
        chosen = [names[index] for index in indices]
        writer.writerow(["".join(filter(None, match.groups()[:3])), _cell({"choices": chosen}) if chosen else ""])
    return text.getvalue().splitlines(keepends=True)
