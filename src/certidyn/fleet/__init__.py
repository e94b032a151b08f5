"""The survey of a plant's loops, from what its historian has logged."""
