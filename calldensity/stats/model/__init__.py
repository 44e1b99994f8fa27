"""The model of call density."""
