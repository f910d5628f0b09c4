"""`python -m zoo.mnist` is `python -m zoo mnist`. It is also a released path to `zoo.models.mnist`."""

from .models.mnist import *  # noqa: F403

if __name__ == "__main__":
    from .command import main

    raise SystemExit(main(name="mnist"))
