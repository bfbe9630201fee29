from tests.cli.running import workspace  # noqa: F401
from tests.jobs.listening import method  # noqa: F401
