# SPDX-License-Identifier: MIT
"""The parts of scripts/run-tests."""
