"""The parts of a model: how it finds its objects, fits them and judges the fit."""
