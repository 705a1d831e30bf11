"""Real models take minutes and a gigabyte to fetch, so most are tested only with KEELRT_REAL=1, as run.sh sets."""

import os

import pytest

pytest.register_assert_rewrite("checking")

collect_ignore_glob = [] if os.environ.get("KEELRT_REAL") == "1" else ["test_*_export*.py", "test_large_*.py"]
