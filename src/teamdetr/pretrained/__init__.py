"""Fetching and reading published weights, for every task."""
