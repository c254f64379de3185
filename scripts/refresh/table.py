"""A table that grows: rows are added and unverified values settled, and nothing is removed."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from imagebuilder.compat.facts import rows
from imagebuilder.compat.versions import numbers
from imagebuilder.outputs import write_atomically

type Row = dict[str, str]


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.heading = [line for line in path.read_text().splitlines(keepends=True) if line.startswith("#")]
        self.rows = list(rows(path))
        self.columns = list(self.rows[0])
        self.key = self.columns[0]

    def version(self, row: Row) -> tuple[int, ...]:
        return numbers(row[self.key].partition("-")[0])

    def covers(self, version: str) -> bool:
        return numbers(version) >= self.version(self.rows[0])

    def add(self, source: str, **values: str) -> Row:
        self.rows.append(dict.fromkeys(self.columns, "?") | values | {"source": source})
        print(f"{self.path.name}: added {values[self.key]}")
        return self.rows[-1]

    def settle(self, row: Row, source: str, **values: str) -> None:
        for column, value in values.items():
            if row[column].endswith("?"):
                row[column] = value
                row["source"] = " ".join(dict.fromkeys([*row["source"].split(), source]))
                print(f"{self.path.name}: {row[self.key]} has {column} {value}")
            elif row[column] != value:
                print(f"REVIEW {row[self.key]} has {column} {row[column]}; {source} says {value}")

    def in_order(self) -> Iterable[Row]:
        return sorted(self.rows, key=self.version)

    def save(self) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.in_order())
        write_atomically(self.path, "".join(self.heading) + text.getvalue())
