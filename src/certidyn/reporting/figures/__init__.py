"""The figures behind `certidyn.plots`. Each function returns a Matplotlib figure and leaves pyplot alone."""
