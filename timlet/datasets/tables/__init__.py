"""CSV and TSV files, and pandas' data frames."""
