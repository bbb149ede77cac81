"""The `infsup` command, and `python -m infsup`."""

import gc


def start() -> None:
    # Modules make no garbage, yet searching them for it took a quarter of a small run, at start-up and again at exit.
    gc.disable()
    from infsup.cli import main

    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()
    try:
        main(prog_name="infsup")
    finally:
        gc.freeze()


if __name__ == "__main__":
    start()
