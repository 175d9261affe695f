"""Tenon as a plug-in of TensorFlow, which loads it by itself. A script imports this only for the report.

print(tenon.tensorflow.report())
"""

from .reports import GraphReport, PartReport, Report, report

__all__ = ["GraphReport", "PartReport", "Report", "report"]
