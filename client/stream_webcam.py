"""Show the landmarks of every face in a webcam or video on a web page. See --help."""

import sys

try:
    from shapestream_cli.viewer.command import main
except ModuleNotFoundError as error:
    sys.exit(f'error: {error}. In the checkout, with Python 3.14, run: pip install ".[cpu]"')

main()
