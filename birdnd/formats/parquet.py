"""Every window's scores as one Parquet table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from birdnd.arrays import Floats, Integers
from birdnd.formats.text import encodable

# A row group per file would make thousands of short files slow to write and to read.
ROW_GROUP_SCORES = 1 << 22
KEY_COLUMNS = ("file", "start_s", "end_s")


class ScoresWriter:
    def __init__(self, path: Path, species: Sequence[str]) -> None:
        columns = [f"species {name}" if name in KEY_COLUMNS else name for name in species]
        types = [pa.string(), pa.float64(), pa.float64(), *[pa.float32()] * len(species)]
        self._schema = pa.schema(zip([*KEY_COLUMNS, *columns], types, strict=True))
        self._writer = pq.ParquetWriter(path, self._schema)
        self._names: list[str] = []
        self._rows: list[Floats] = []

    def add(self, name: str, starts_ms: Integers, ends_ms: Integers, scores: Floats) -> None:
        self._names += [encodable(name)] * len(scores)
        self._rows.append(np.column_stack([starts_ms / 1000, ends_ms / 1000, scores]))
        if len(self._names) * len(self._schema) >= ROW_GROUP_SCORES:
            self._flush()

    def _flush(self) -> None:
        if self._names:
            columns = [self._names, *np.concatenate(self._rows).T]
            self._writer.write_table(pa.Table.from_arrays(columns, schema=self._schema))
        self._names, self._rows = [], []

    def close(self) -> None:
        self._flush()
        self._writer.close()
