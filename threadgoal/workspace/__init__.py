"""A folder that goals work in. `Workspace` owns it, and `History` has what a thread did to it."""
