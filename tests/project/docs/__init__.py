"""What tests/project/test_docs.py needs to read the manual and run its code."""
