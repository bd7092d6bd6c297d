"""What a finished run knows of its target's images, wherever those are by now."""

import dataclasses
import functools
import os
from pathlib import Path

from da_keras import files
from da_keras.commands.intake import short_names
from da_keras.data.entry import Entry
from da_keras.store.directory import RunDirectory

# From `export/saved_model/1` up to the run.
_MOST_LEVELS = 3


@dataclasses.dataclass(frozen=True)
class StoredTarget:
    run: RunDirectory

    @classmethod
    def around(cls, path: Path) -> "StoredTarget | None":
        """That of the run which is or holds `path`."""
        path = Path(os.path.realpath(path))
        runs = map(RunDirectory, (path, *path.parents[:_MOST_LEVELS]))
        return next((cls(run) for run in runs if run.is_claimed and run.comparison.exists()), None)

    @functools.cached_property
    def rows(self) -> list[dict[str, str]]:
        return [row for row in files.read_csv(self.run.comparison) if row.get("sha256")]

    @functools.cached_property
    def baseline(self) -> dict[str, str]:
        """The baseline's label for each digest."""
        return {row["sha256"]: row["source_only"] for row in self.rows}

    @functools.cached_property
    def baseline_name(self) -> str:
        name = self.run.metrics()["baseline"] if self.run.is_finished else "source_only"
        return "source-only" if name.startswith("source_only") else name

    @functools.cached_property
    def taught(self) -> set[str]:
        rows = files.read_csv(self.run.taught) if self.run.taught.exists() else ()
        return {row["sha256"] for row in rows if row.get("sha256")}

    @functools.cached_property
    def _roots(self) -> dict[str, Path]:
        """The folder from which each camera's names start, by what those begin with."""
        specs = self.run.record()["paths"]["target"] or [str(self.run.path)]
        prefixes = [f"{name}/" for name in short_names(specs)] if specs[1:] else [""]
        paths = map(Path, specs)
        roots = (path.parent if path.is_file() or (path.suffix and not path.exists()) else path for path in paths)
        return dict(zip(prefixes, roots, strict=False))

    def _place(self, name: str) -> tuple[str, str]:
        prefix = max((prefix for prefix in self._roots if name.startswith(prefix)), key=len, default=None)
        return (next(iter(self._roots)), name) if prefix is None else (prefix, name.removeprefix(prefix))

    @functools.cached_property
    def entries(self) -> list[Entry]:
        """With the paths that they had when `train` last ran."""
        places = ((row, *self._place(row["path"])) for row in self.rows if row.get("path"))
        return [Entry(row["path"], self._roots[prefix] / name, digest=row["sha256"]) for row, prefix, name in places]

    @functools.cached_property
    def _homes(self) -> dict[str, list[Path]]:
        """Each root, and where it may be if it moved together with the run."""

        def homes(root: Path) -> list[Path]:
            ends = [Path(*root.parts[i:]) for i in range(1, len(root.parts) + 1)]
            moved = (above / end for above in (self.run.path, *self.run.path.parents) for end in ends)
            return list(filter(os.path.isdir, (root, *moved)))

        return {prefix: homes(root) for prefix, root in self._roots.items()}

    def locate(self, entry: Entry) -> Entry | None:
        """The entry with the path at which its very bytes are now."""
        prefix, name = self._place(entry.name)
        for path in (home / name for home in self._homes[prefix]):
            if os.path.isfile(path) and os.access(path, os.R_OK) and files.sha256(path) == entry.digest:
                return dataclasses.replace(entry, path=path)
        return None

    @functools.cached_property
    def answers(self) -> dict[str, tuple[str, float]]:
        """The model's label and confidence for each digest. The labels in predictions.csv may have been corrected."""
        written = {row.get("path"): row.get("confidence", "") for row in files.read_csv(self.run.predictions)}
        rows = (row for row in self.rows if written.get(row["path"], "").replace(".", "", 1).isdecimal())
        return {row["sha256"]: (row["adapted"], float(written[row["path"]])) for row in rows}
