"""Wire formats: each turns a request's bytes into a checked job, and the job's results into a reply."""
