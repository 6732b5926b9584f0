"""From what users hold to checked blocks of rows that can be read again, and a first overview of them."""
