"""The one program form that every model is imported into."""
