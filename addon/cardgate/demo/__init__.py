"""`cardgate demo`: sample agents, good and bad, called through a real proxy."""
