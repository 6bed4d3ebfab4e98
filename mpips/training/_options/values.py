"""For the models that are not yet written against ``mpips.training``."""

from mpips.training.values import *  # noqa: F403
from mpips.training.values import CONSISTENCY, CROSS, DATA, FILTERS, KEY, NEW_FOLDER, SERVERS  # noqa: F401
