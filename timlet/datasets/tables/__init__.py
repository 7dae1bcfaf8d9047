"""Files of tables: text, workbooks, Parquet and ARFF. `codec` gives their cells a meaning."""
