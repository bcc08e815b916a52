"""Where a user's things are kept unless an option says otherwise."""

import os
from pathlib import Path

import platformdirs

DEFAULT_STATE = Path(os.path.abspath(os.environ.get("FUMEHOOD_STATE") or platformdirs.user_state_path("fumehood")))
USER_TEMPLATES = platformdirs.user_config_path("fumehood") / "templates"
