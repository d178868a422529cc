"""The surgery on models, which swaps the operations into their modules."""
