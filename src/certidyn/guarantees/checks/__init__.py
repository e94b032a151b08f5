"""Tests of the assumptions behind a bound."""
