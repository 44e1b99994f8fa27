"""The listening page: a local web server, and the page that it serves."""
