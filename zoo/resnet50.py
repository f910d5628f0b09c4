"""`python -m zoo.resnet50` is `python -m zoo resnet50`. The model is in models/resnet.py."""

from .command import main

if __name__ == "__main__":
    raise SystemExit(main(name="resnet50"))
