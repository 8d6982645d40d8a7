"""A store's trials and results, written as other tools' files."""
