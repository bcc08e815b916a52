"""Checks the results of a round, and chooses the stress inputs. docs/correctness.md has the rules."""
