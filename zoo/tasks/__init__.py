"""What the commands do before and after a model. Each module has a class `Task`, and the catalog names it."""
