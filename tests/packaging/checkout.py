import shutil

from tests.support.programs import ROOT


def copy_checkout(folder):
    """This tree as a new clone of it would be, with the changes that are not committed yet."""
    not_cloned = shutil.ignore_patterns(".git", ".venv", ".env", ".hypothesis", ".*_cache", "__pycache__")
    return shutil.copytree(ROOT, folder, ignore=not_cloned)
