"""Writes the Parquet files that the package's tests read. Run it in this folder; it needs pyarrow."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa  # type: ignore[import-not-found, import-untyped, unused-ignore]
from pyarrow import parquet


def main() -> None:
    days = [datetime.date(2021, 3, 24), datetime.date(1969, 12, 31), None]
    clean = {  # as in table_test.go
        "city": pa.array(["Zürich", "Paris, TX", None]).dictionary_encode(),
        "age": pa.array([34, None, 51], pa.int32()),
        "income": pa.array([52000.5, 1234.25, -310.75]),
        "member": pa.array([True, False, True]),
        "joined": pa.array(days),
        "label": pa.array(["yes", "no", "yes"]),
        "__index_level_0__": pa.array([7, 8, 9]),
    }
    parquet.write_table(pa.table(clean), "clean.parquet", row_group_size=2)
    moments = [datetime.datetime(1969, 12, 31, 12, tzinfo=datetime.UTC), None]
    types = {
        "decimal": pa.array([Decimal("-12.50"), None], pa.decimal128(20, 2)),
        "half": pa.array(np.array([1.5, np.nan], np.float16)),
        "single": pa.array([0.1, None], pa.float32()),
        "unsigned": pa.array([2**32 - 1, None], pa.uint32()),
        "id": pa.array([2**53 + 1, None]),
        "moment": pa.array(moments, pa.timestamp("us")),
        "list": pa.array([[1, 2], []]),
    }
    parquet.write_table(pa.table(types), "types.parquet", compression="zstd", data_page_version="2.0")
    parquet.write_table(pa.table(types), "spark.parquet", compression="gzip", use_deprecated_int96_timestamps=True)


if __name__ == "__main__":
    main()
