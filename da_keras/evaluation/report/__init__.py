"""The plots and the page of `report.html`."""
