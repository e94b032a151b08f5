"""Formats whose channels bring their own time stamps. Each is a thin adapter to its library."""
