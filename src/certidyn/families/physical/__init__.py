"""Ready physical models. Each is a `GreyBox` whose first guesses come from the log."""
