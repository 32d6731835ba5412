"""From a picture to a model's inputs, and from its outputs to labels, text or boxes."""
