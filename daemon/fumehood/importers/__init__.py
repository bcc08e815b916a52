"""Other benchmarks' formats, in and out. Their code is only parsed here: it runs in sandboxes, through `adapters`."""
