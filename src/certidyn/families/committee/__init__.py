"""Many quick linear fits, each scored on rows that it did not see, and the one model that their weighted sum makes."""
