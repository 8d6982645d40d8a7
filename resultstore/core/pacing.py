"""How long a loop that watches a store rests between two looks."""


def rest_after(seconds: float) -> float:
    """Keeps the loop to a tenth of one core, however large the store."""
    return 9 * seconds
