"""The report on a completion evaluation."""
