"""Stock stubs, written by client/python/generate-stubs."""
