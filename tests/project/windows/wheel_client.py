"""Has the installed wheel run a share of the conformance cases, and a package from Linux with no shader compiled.

Usage: wheel_client.py PACKAGE
"""

import sys
from pathlib import Path

import tenon

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from conformance.__main__ import FAULTS
from conformance.engines import Tenon
from conformance.suite import load_cases

cases = [case for case in load_cases() if not case.reason_left_out()]
for units, share in (("cpu", cases), ("gpu", cases[::25])):
    engine = Tenon(units)
    results = {case.name: engine.run(case) for case in share}
    others = {name: result for name, result in results.items() if result["outcome"] != "passed"}
    print(f"{units}: {len(results) - len(others)} of {len(results)} conformance cases passed")
    assert [item for item in others.items() if item[1]["outcome"] in FAULTS] == []

with tenon.Device(units="gpu,matrix", cache_dir="") as device, tenon.load(sys.argv[1], device, trusted=True):
    assert device.counters["shaders_compiled"] == 0 < device.counters["shaders_from_disk"]
