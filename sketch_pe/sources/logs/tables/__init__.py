"""Reading data frames and table files. Only this package needs the `tables` extra."""

from sketch_pe.core.checks import missing_extra

try:
    import narwhals  # noqa: F401
    import pyarrow  # noqa: F401
except ImportError as error:
    raise missing_extra("tables") from error
