"""The input that meets a tolerance soonest."""
