"""The log of labels, their import, the labelling page and its server."""
