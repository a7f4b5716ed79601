"""`python -m fastlm`."""

from fastlm.cli import main

if __name__ == "__main__":
    main(prog_name="fastlm")
