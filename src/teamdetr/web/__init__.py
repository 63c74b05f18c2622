"""The pages and the HTTP interface (the ``web`` extra)."""
