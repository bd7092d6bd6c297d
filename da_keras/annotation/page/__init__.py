"""The page of `label.html`."""
