"""A read-only web application that shows the output topics."""
