"""A linear model beside a network over pooled vectors: DeepFM, with the two parts blended."""
