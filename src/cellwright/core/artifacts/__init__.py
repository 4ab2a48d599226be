"""The artifact registry: versions, data classes, object stores and exports."""
