"""The pictures that a run finds in its folders when it starts."""

import os

from fastlm.batch.job import Job
from fastlm.batch.results import Result
from fastlm.io.output import check_folder, check_not_inputs


def has_pictures(job: Job, result: Result) -> bool:
    """Tell whether all of a result's pictures are there."""
    return all(map(os.path.isfile, job.picture_paths(result.path, len(result.table))))


def old_pictures(
    job: Job, photos: list[str], inputs: list[str], overwrite: bool, claims: set[str]
) -> set[str]:
    """Return the pictures that these photos already have, or refuse if they may not be deleted.

    Those of the photos in `claims` were made by the run that is being resumed.
    """
    found: list[tuple[str, str]] = []
    for gallery in job.galleries:
        check_folder(gallery.folder)
        found += ((photo, path) for photo, own in gallery.existing(photos).items() for path in own)
    check_not_inputs((path for _, path in found), inputs)
    for photo, path in found:
        if os.path.isdir(path):
            raise IsADirectoryError(f"{path} is a folder, where a picture belongs; move it")
        if not overwrite and photo not in claims:
            raise FileExistsError(f"{path} already exists; choose another folder or --overwrite")
    return {path for _, path in found}


def clear(job: Job, pictures: set[str]) -> None:
    """Make the folders, and delete the old pictures."""
    for gallery in job.galleries:
        os.makedirs(gallery.folder, exist_ok=True)
    for picture in pictures:
        os.remove(picture)
