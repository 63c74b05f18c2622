"""The figures. They draw what ``numbers`` measured, and return the bytes of a file."""
