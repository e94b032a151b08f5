"""Controllers as source code, and models in the formats of other tools."""
