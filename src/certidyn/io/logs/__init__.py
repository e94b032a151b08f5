"""From open tables to evenly sampled runs."""
