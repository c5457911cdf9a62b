"""Tests of deploy/."""

import pytest

pytest.register_assert_rewrite("tests.deploy.analyses", "tests.deploy.tls")
