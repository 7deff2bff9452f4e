"""A dataset's table: a line for each row, stored as Parquet and queried with DuckDB. Both load only on use."""
