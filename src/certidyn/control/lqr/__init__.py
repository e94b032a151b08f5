"""Linear-quadratic controllers."""
