"""Plumbing that several layers share: files, users' YAML, logging and resizing."""
