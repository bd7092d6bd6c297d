"""What the defaults achieve on the field pairs and on Office-31, through the steps that `train` takes."""
