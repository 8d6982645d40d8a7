"""The rich values that a result can hold. Each is encoded when it is made, and imports what it needs only then."""
