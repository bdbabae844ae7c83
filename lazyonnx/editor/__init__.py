"""The one editor through which every pass changes a model."""
