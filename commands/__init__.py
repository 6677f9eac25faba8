"""The commands behind `python hmcn.py` and `python experiments.py`. The library never imports them.

single       `python hmcn.py`: one critic, trained and tested
subcommands  `python experiments.py`: compare, ablate, paper, plot, embeddings and watch
flags        the flags that both share
terminal     errors as one line, and the progress line
tasks        from `--task` to families
imports      importing users' files
jobs         running algorithms and seeds, in parallel
results      what a result file holds
tables       results as text
plots        results as figures
animations   one task, before and after adaptation
paper        the plan of the paper's experiments
report       the report on them
"""

from typing import TYPE_CHECKING

# Type checkers do not follow hmcn.__path__, so they are shown the same files by their flat names.
if TYPE_CHECKING:
    import baselines
    import envs
    import stats
else:
    from hmcn import baselines, envs, stats

__all__ = ["baselines", "envs", "stats"]
