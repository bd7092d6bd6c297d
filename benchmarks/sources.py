"""Two sources together against each alone, with every one of three domains as the target in turn.

python -m benchmarks.sources data/office31/amazon/images data/office31/dslr/images data/office31/webcam/images
"""

import sys

from da_keras.commands import cli
from da_keras.commands.config import Config


def main(domains: list[str]) -> None:
    cli.start_tensorflow()
    from benchmarks.defaults.case import Case
    from da_keras.commands.intake import short_names
    from da_keras.commands.suite.tables import markdown

    rows = []
    for name, target in zip(short_names(domains), domains, strict=True):
        others = tuple(domain for domain in domains if domain != target)
        *alone, both = (Case.of(Config(sources, (target,))).accuracy() for sources in (others[:1], others[1:], others))
        rows.append([name, *(f"{value:.1f}" for value in (min(alone), max(alone), both))])
    print(markdown(["Target", "The worse source", "The better source", "Both"], rows))


if __name__ == "__main__":
    main(sys.argv[1:])
