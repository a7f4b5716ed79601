"""Align whole collections of photo files, on this machine or a Dask cluster."""

from fastlm.batch.collection import Collection, Summary, align_files
from fastlm.batch.results import Result

__all__ = ["Collection", "Result", "Summary", "align_files"]
