"""A live cluster: credentials, lists and watches."""
