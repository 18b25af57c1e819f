"""Tables, charts and pages, from plain results."""
