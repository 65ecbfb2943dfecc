from tests.enroll.conftest import db, fleet  # noqa: F401 - these tests run on an enrolled fleet too.
