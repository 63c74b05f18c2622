"""Decoding images, for every task."""
