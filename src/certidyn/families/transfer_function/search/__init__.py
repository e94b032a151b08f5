"""How the forms of one output are found and fitted."""
