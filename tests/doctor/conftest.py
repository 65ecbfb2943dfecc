from tests.enroll.conftest import db, fleet, run, run_with  # noqa: F401 - these tests run on an enrolled fleet too.
