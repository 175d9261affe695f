"""SCRIPT RESULTS NAME... runs a script's cases, and pickles what they give."""

import pickle
import sys
import traceback
from pathlib import Path

import tenon.tensorflow


def graphs_of(function, *arguments):
    """The result, and the reports of the graphs that the call has made."""
    tenon.tensorflow.reports.graphs.clear()
    return function(*arguments), tenon.tensorflow.report().graphs


def main(quick, slow=()):
    """A case that raises gives its traceback."""
    known = {case.__name__: case for case in [*quick, *slow]}
    results = {}
    for name in sys.argv[2:] or [case.__name__ for case in quick]:
        try:
            results[name] = known[name]()
        except Exception:
            results[name] = traceback.format_exc()
    Path(sys.argv[1]).write_bytes(pickle.dumps(results))
