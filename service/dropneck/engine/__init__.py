"""Models in service, without HTTP. The `repository` loads them, and the `scheduler` runs jobs on them."""
