"""Transfer functions in continuous time, with dead times, beside a disturbance model of their own."""
