"""The binary formats. Each is a thin adapter to its library, which gives the channels of a file and nothing else.

An adapter takes the path, the name by which messages call the file, and a stack on which it leaves the file open.
"""
