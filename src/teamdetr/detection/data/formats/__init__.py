"""A file for each dataset format."""
