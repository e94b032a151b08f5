"""Example logs. They are simulated."""
