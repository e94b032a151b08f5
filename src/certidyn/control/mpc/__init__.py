"""Model predictive control: a plan of moves within the constraints, made afresh in each step."""
