"""The report on a kernel evaluation."""
