"""Run the command line as ``python -m nilearn_glag``."""

from nilearn_glag.cli import main

if __name__ == "__main__":
    main()
