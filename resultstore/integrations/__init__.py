"""One small adapter for each training framework. None imports its framework until it is imported itself."""
