"""Tables of numbers, categories and gaps, as embeddings and class probabilities."""
