from tests.cli.running import workspace  # noqa: F401
from tests.jobs.listening import method  # noqa: F401
from tests.jobs.tickets import on_threads, stop_after_the_model  # noqa: F401
