"""What every learner stands on. The arithmetic of an update is in the first two files; the rest is upkeep.

episodes      the two kinds of action, running episodes, and the one rollout
nets          seeded layers, many actors that run as one, and the scales of their inputs
settings      how settings are declared, checked and chosen
learner       what an algorithm must offer, and the log of its training
scoring       `adapt` and `diagnose`: stage 2 on a set of tasks
agent         `Agent`: stage 2 on one live task
checkpoints   `save` and `load`; migration.py reads older formats
"""

from .agent import Agent
from .checkpoints import load, save
from .episodes import (
    Array,
    Episodes,
    Policy,
    RandomActions,
    RandomArms,
    Replay,
    Steps,
    Tasks,
    closing,
    discounted,
    floats,
    random_policy,
    require,
    rollout,
    rounds,
)
from .learner import (
    Critic,
    Learner,
    Log,
    Optimiser,
    Progress,
    Stage2,
    Status,
    ignore,
    require_bounded,
    run_command,
)
from .nets import LSTM, MLP, QFunction, Stack, buffer
from .scoring import adapt, diagnose, random_scores
from .settings import Settings, setting
