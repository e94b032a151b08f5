"""Choose among models: `fit`, its default, and `compare`."""
