"""Reading of tables from files and standard input. `point_store.PointStore` is the entry point for time series."""
