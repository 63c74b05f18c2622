"""The words and the HTML around the figures."""
