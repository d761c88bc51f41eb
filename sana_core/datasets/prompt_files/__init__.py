"""Files of prompts, read as a stream of rows: text, JSON, JSON Lines, CSV, TSV and Parquet."""
