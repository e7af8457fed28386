"""Reading CSV and Parquet files as people save them: their cells, and what each column holds."""
