"""Every settings class, and the loader that fills them from flags, environment variables and a TOML file."""
