"""Every number in the report. Nothing here runs a model or draws."""
