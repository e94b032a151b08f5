"""Readers for logs, and saved files."""
