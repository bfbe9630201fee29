from tests.cli.running import workspace  # noqa: F401
