"""A stand-in for the parts of the Hermes gateway that the plugin uses."""
