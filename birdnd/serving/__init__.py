"""The review page for a results folder, from a local server."""
