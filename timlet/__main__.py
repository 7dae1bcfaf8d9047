import sys

from timlet.cli import main

sys.exit(main())
