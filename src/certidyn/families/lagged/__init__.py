"""The engine under `Features` and `NARX`: sums of products of recent measurements and inputs."""
