"""SQL conditions that queries and views share: divergence and pruning."""

import sys

# On the key `k` and its summary `x`.
IS_LOSS = "lower(k.name) LIKE '%loss%'"
ENDS_BADLY = f"x.type = 'float' AND (x.value IS NULL OR abs(x.value) > {sys.float_info.max!r})"

IS_PRUNED = "EXISTS (SELECT 1 FROM _rs_tag g WHERE g.trial_id = {}.id AND g.key = 'pruned' AND g.value = 'yes')"
