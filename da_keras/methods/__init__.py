"""A file per method, and the table of them."""

import dataclasses
from collections.abc import Callable

from da_keras.methods import auto, coral, dah, dan, dann, drcn, gfk, mcc, mde, rtn, source_only, tca
from da_keras.methods.task import Task
from da_keras.training.tower import Tower


@dataclasses.dataclass(frozen=True)
class Method:
    """`run` takes two domains and returns a classifier.

    `finetune` is the value of that flag which it needs, if any. With `uses_posterior`, its task always has one.
    """

    run: Callable[[Task], Tower]
    finetune: bool | None = None
    uses_posterior: bool = False


METHODS: dict[str, Method] = {
    "auto": Method(auto.run, uses_posterior=True),
    "mde": Method(mde.run),
    "source_only": Method(source_only.run),
    "coral": Method(coral.run),
    "dan": Method(dan.run),
    "dann": Method(dann.run),
    "rtn": Method(rtn.run),
    "drcn": Method(drcn.run, finetune=True),
    "dah": Method(dah.run),
    "tca": Method(tca.run, finetune=False),
    "gfk": Method(gfk.run, finetune=False),
    "mcc": Method(mcc.run),
}
