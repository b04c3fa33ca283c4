"""Language models: GGUF files, quantised layers, and a transformer that generates."""
