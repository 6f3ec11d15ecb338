"""Read and write tables: delimited text, workbooks and Parquet."""
