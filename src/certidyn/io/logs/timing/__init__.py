"""From time stamps to evenly sampled stretches."""
