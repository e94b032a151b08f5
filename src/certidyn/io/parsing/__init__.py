"""Make sense of headers, numbers, dates and the names of columns."""
