"""Choose the order, the units and the ridge of a network by its free runs on held-out rows."""
