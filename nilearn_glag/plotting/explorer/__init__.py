"""The interactive page of a comparison: its data model, an adapter for each result, and the page itself."""
