"""Rows as other trainers and datasets lay them out, turned into our own."""
