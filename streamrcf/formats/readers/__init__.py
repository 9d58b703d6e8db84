"""One reader for each input format, and the code that several readers share."""
