"""PID settings that hold their margin on the plants that the data allows."""
