from sketch_pe.sources.source import Source

__all__ = ["Source"]
