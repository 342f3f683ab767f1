"""Errors, threads, progress and files."""
