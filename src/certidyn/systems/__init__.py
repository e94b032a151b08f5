"""Systems, which hold numbers, and the interface of the structures that say what to fit."""
