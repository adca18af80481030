"""Reading table files, and writing predictions as CSV."""
