"""Labelling traffic by hand: the file of reviews, and the page on which it is filled in."""
