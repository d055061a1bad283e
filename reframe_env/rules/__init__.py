"""The task as pure functions over frozen values. Nothing here reads a file or touches a pixel."""
