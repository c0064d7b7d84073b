"""Building a ModelSpec from a formula or flags, and a MixedModel from that and the records."""
