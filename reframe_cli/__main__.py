import sys

from reframe_cli.main import main

sys.exit(main())
