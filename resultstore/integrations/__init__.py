"""One small adapter for each training framework. None imports its framework until it is imported itself."""

from resultstore.core.pickling import pickle_under
from resultstore.integrations._recording import Recording

pickle_under(__name__, _Recording=Recording)
