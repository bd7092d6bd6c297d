"""From a `Problem` to a `Fitted` model: features, baseline, study, method and decision, in that order."""
