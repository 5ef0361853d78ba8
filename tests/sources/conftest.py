from tests.support.logs import datasets_folder  # noqa: F401
